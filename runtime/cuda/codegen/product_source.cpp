#include "cuda/codegen/product_source.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"
#include "cuda/codegen/region_source.hpp"
#include "cuda/products/tiling.hpp"

namespace normrun::cuda {
namespace {

/// A struct of the generated source. It holds its own arguments, and its methods work on one element at a time.
class ElementCode {
 public:
  ElementCode(const Region* region, Naming naming)
      : region(region != nullptr ? *region : nothing_),
        declarations(this->region, naming),
        expressions(this->region, declarations, lines, false) {}

  /// The address of a batch entry's matrix.
  std::string matrix(int buffer, const MatrixLayout& layout, const std::string& word, const std::string& batch,
                     bool writable, int alignment) {
    const std::string pointer = declarations.pointer(buffer, layout.dtype, writable, word, alignment);
    return layout.batch_stride == 0 ? pointer : fmt::format("{} + {} * {}", pointer, batch, size(layout.batch_stride));
  }

  std::string size(const Size& value) {
    return value.is_static() ? fmt::format("{}LL", value.factor()) : declarations.size_argument(value);
  }

  /// A load's element as it lies in memory.
  std::string element(const Term& term) {
    return fmt::format("({}).element()", declarations.place(term, Declarations::Slabs::any, [&](const Access& access) {
      return declarations.pointer(access.buffer, term.dtype, false, declarations.word_for(term), 1);
    }));
  }

  void append_to(KernelSource& source, const std::string& name, const std::string& methods) const {
    source.text += fmt::format("struct {} {{\n{}\n{}}};\n\n", name, indented(declarations.fields(), 1), methods);
    append_all(source.arguments, declarations.arguments());
  }

 private:
  const Region nothing_{};

 public:
  const Region& region;
  Lines lines;
  Declarations declarations;
  Expressions expressions;
};

void write_weights(const Product& product, const std::string& name, Naming naming, KernelSource& source) {
  ElementCode code(product.conversion ? &product.conversion->region : nullptr, naming);
  const std::string base = code.matrix(product.weights, product.layout, "weights", "batch", false, vector_bytes);
  std::string weight = "stored";
  if (product.conversion) {
    for (int index = 0; index < count_of(code.region.terms); ++index) {
      const Term& term = code.region.terms[index];
      if (term.kind != Term::Kind::load) continue;
      code.expressions.define(
          index, index == product.conversion->stored_term ? "stored" : "widen_one(" + code.element(term) + ")");
    }
    const int last = code.region.stores[0].term;
    const int unrounded = code.expressions.unrounded(last);
    // The kernel rounds a float itself, two at a time.
    weight = code.expressions.in_slab(carrier_of(code.region.terms[unrounded].dtype) == DType::float32 ? unrounded : last);
  }
  code.append_to(source, name,
                 fmt::format(R"(  static constexpr int count = 1;
  NORMRUN_INLINE Matrix<Config::Stored> matrix(int /*strip*/, int batch) const {{
    const auto& args = *this;
    return {{{}, {}}};
  }}
  NORMRUN_INLINE float convert(int /*strip*/, Coordinates<Index> at, float stored) const {{
    const auto& args = *this;
{}    return {};
  }}
)",
                             base, code.size(product.layout.leading), indented(code.lines, 2), weight));
}

class EpilogueWriter {
 public:
  EpilogueWriter(const ProductPart& part, const ProductKernel& kernel, Naming naming)
      : part_(part), kernel_(kernel), code_(part.epilogue ? &*part.epilogue : nullptr, naming) {}

  void write(const std::string& name, KernelSource& source) {
    std::map<int, std::string> results;
    for (const Product& product : part_.products) {
      const int number = count_of(results);
      results[product.result] = write_result(product, number);
    }
    for (int index = 0; index < count_of(code_.region.terms); ++index) {
      const Term& term = code_.region.terms[index];
      if (term.kind != Term::Kind::load) continue;
      const auto result = results.find(term.access.buffer);
      code_.expressions.define(
          index, result != results.end() ? result->second : load(code_.declarations.word_for(term), code_.element(term)));
    }
    for (const Store& store : code_.region.stores) write_store(store);
    code_.append_to(source, name, fmt::format(R"(  NORMRUN_INLINE auto load(const Cell<Index, {}>& tile) const {{
    const auto& args = *this;
    const Coordinates<Index> at = tile.place();
{}    return [=](const auto& sums) NORMRUN_INLINE {{
{}      if (tile.is_spare) return;
{}    }};
  }}
)",
                                              part_.partner, indented(loads_, 2), indented(code_.lines, 3), indented(stores_, 3)));
  }

 private:
  std::string load(const std::string& word, const std::string& element) {
    const std::string name = code_.declarations.fresh_name(word + "_in");
    loads_.push_back(fmt::format("const auto {} = {};", name, element));
    return "widen_one(" + name + ")";
  }

  std::string bind(const std::string& word, const std::string& value) {
    std::string name = code_.declarations.fresh_name(word);
    code_.lines.push_back(fmt::format("const float {} = {};", name, value));
    return name;
  }

  std::string own_element(int buffer, const MatrixLayout& layout, const std::string& word, bool writable) {
    const std::string matrix = code_.matrix(buffer, layout, word, "tile.batch", writable, 1);
    return fmt::format("({})[tile.row * {} + tile.column]", matrix, code_.size(layout.leading));
  }

  /// Applies what the compiler has folded into the matmul itself, and returns the name of the result.
  std::string write_result(const Product& product, int number) {
    const Gemm& gemm = product.gemm;
    const Epilogue& folded = gemm.epilogue;
    const auto real = [](double value) { return literal(Number(value), DType::float32); };
    std::string value = fmt::format("sums.lane[{}]", number);
    if (folded.alpha != 1) value += " * " + real(folded.alpha);
    if (folded.has_bias) value += " + " + load("bias", own_element(*product.addend, {gemm.y.dtype, 0}, "bias", false));
    if (gemm.c) value += " + " + load("c", own_element(*product.addend, *gemm.c, "c", false)) + " * " + real(folded.beta);
    if (folded.activation == Epilogue::Activation::relu) value = fmt::format("math::max({}, 0.0F)", value);
    if (folded.activation == Epilogue::Activation::gelu) {
      value = fmt::format("{0} * math::sigmoid({0} * math::fmadd({0} * {0}, {1}, {2}))", bind("linear", value),
                          real(gelu_cubic), real(gelu_linear));
    }
    std::string result = bind("product", fmt::format("round_to<{}>({})", type_name(gemm.y.dtype), value));
    if (!contains(kernel_.on_chip, product.result)) {
      stores_.push_back(fmt::format("{} = narrow_one<{}>({});", own_element(product.result, gemm.y, "product", true),
                                    type_name(gemm.y.dtype), result));
    }
    return result;
  }

  void write_store(const Store& store) {
    Declarations& declarations = code_.declarations;
    for (const Guard& lookup : store.access.guards) {
      const bool needs_no_other_guard = std::ranges::all_of(store.access.guards, &Guard::is_lookup);
      if (!needs_no_other_guard || declarations.has_index(lookup)) continue;
      const std::string table = declarations.table_of(lookup);
      declarations.define_index(lookup, load("index", fmt::format("{}[{}]", table, declarations.offset(Declarations::place_of(lookup)))));
    }
    const Term& term = code_.region.terms[store.term];
    const std::string name = declarations.fresh_name(declarations.word_for(term) + "_out");
    const std::string value = code_.expressions.in_slab(code_.expressions.unrounded(store.term));
    code_.lines.push_back(fmt::format("const auto {} = narrow_one<{}>({});", name, type_name(term.dtype), value));
    const std::string chosen = declarations.store_condition(store, false);
    const std::string target = declarations.pointer(store.access.buffer, term.dtype, true, declarations.word_for(term), 1);
    stores_.push_back(fmt::format("{}{}[{}] = {};", chosen.empty() ? "" : "if (" + chosen + ") ", target,
                                  declarations.offset(store.access), name));
  }

  const ProductPart& part_;
  const ProductKernel& kernel_;
  ElementCode code_;
  Lines loads_;
  Lines stores_;
};

/// Returns the type of the part.
std::string write_part(const ProductKernel& kernel, int number, Naming naming, KernelSource& source) {
  const ProductPart& part = kernel.parts[number];
  Lines weights;
  for (const Product& product : part.products) {
    weights.push_back(fmt::format("{}{}", weights.empty() ? "Weights" : "SecondWeights", number));
    write_weights(product, weights.back(), naming, source);
  }
  EpilogueWriter(part, kernel, naming).write(fmt::format("Epilogue{}", number), source);
  return fmt::format("Part<{}, {}, Config::strips, {}, Epilogue{}>", part.products[0].gemm.columns.factor(), part.partner,
                     weights.size() == 1 ? weights[0] : "MatrixPair<" + join(weights) + ">", number);
}

bool has_64_bit_index(const ProductKernel& kernel, SymbolValues largest) {
  return std::ranges::any_of(kernel.parts, [&](const ProductPart& part) {
    const Gemm& gemm = part.products[0].gemm;
    const auto converts_many = [&](const Product& product) {
      return product.conversion && needs_64_bit_index(product.conversion->region, largest);
    };
    return (gemm.batches * gemm.rows * gemm.columns).value(largest) > max_32_bit_index ||
           (part.epilogue && needs_64_bit_index(*part.epilogue, largest)) ||
           std::ranges::any_of(part.products, converts_many);
  });
}

std::string config_of(const ProductKernel& kernel, SymbolValues largest, bool loads_early) {
  const Product& lead = kernel.lead();
  const ProductTiling& tiling = kernel.tiling;
  return fmt::format(R"(using Index = {};

struct Config {{
  using Index = ::Index;
  // The products. `rows` is the most that `a` has.
  using Operand = {};
  using Stored = {};
  static constexpr int rows = {}, depth = {};
  static constexpr bool is_batched = {}, is_along_depth = {}, converts = {}, has_prologue = {};
  // The threads that work on them.
  static constexpr int threads = {}, blocks = {}, strips = {}, slots = {}, lead = {};
  static constexpr bool holds_rows = {}, loads_early = {};
  // Shared memory, in bytes.
  static constexpr int partials_offset = {}, rows_offset = {}, ring_offset = {};
}};

)",
                     has_64_bit_index(kernel, largest) ? "long long" : "int", type_name(lead.gemm.a.dtype),
                     type_name(lead.layout.dtype), lead.gemm.rows.value(largest), lead.gemm.depth.factor(),
                     lead.gemm.batches != 1, lead.layout.transposed, lead.conversion.has_value(),
                     kernel.prologue.has_value(), product_threads, tiling.blocks, tiling.strips, tiling.slots, knob("NR_LEAD", 0),
                     tiling.holds_rows, loads_early && knob("NR_EARLY", 1) != 0, tiling.partials_offset, tiling.rows_offset, tiling.ring_offset);
}

}  // namespace

KernelSource generate_source(const ProductKernel& kernel, const std::string& name, SymbolValues largest,
                             bool loads_early, Naming naming) {
  KernelSource source{name, fmt::format("#include \"few_rows.cuh\"\n{}\nusing namespace normrun;\n\n", kernel.prologue ? "#include \"rows.cuh\"\n" : ""), {}};
  source.text += config_of(kernel, largest, loads_early);
  const Product& lead = kernel.lead();
  Lines fields;
  if (kernel.prologue) {
    source.text += "namespace prologue {\n";
    write_region({kernel.prologue->region, kernel.prologue->schedule, lead.a},
                 "template <class Products>\nNORMRUN_INLINE inline void run(const Arguments& args, const Products& products)",
                 "prologue", largest, naming, source);
    source.text += "}  // namespace prologue\n\n";
    fields.emplace_back("prologue::Arguments prologue;");
  }
  Lines parts;
  for (int number = 0; number < count_of(kernel.parts); ++number) {
    fields.push_back(fmt::format("{} part_{};", write_part(kernel, number, naming, source), number));
    parts.push_back(fmt::format("args.part_{}", number));
  }

  ElementCode code(nullptr, naming);
  const std::string rows = code.size(lead.gemm.rows);
  std::string start = "run_after([&]() NORMRUN_INLINE { prologue::run(args.prologue, products); }";
  if (!kernel.prologue) {
    const std::string a = code.matrix(lead.a, lead.gemm.a, "a", "products.batch()", false, vector_bytes);
    start = fmt::format("run({{{}, {}}}", a, code.size(lead.gemm.a.leading));
  }
  for (const auto& [buffer, bytes] : kernel.parameters) {
    const std::string tensor = code.declarations.pointer(buffer, DType::boolean, false, "parameter", 1);
    code.lines.push_back(fmt::format("products.prefetch({}, {});", tensor, bytes));
  }
  append_all(fields, code.declarations.fields());
  append_all(source.arguments, code.declarations.arguments());
  source.text += fmt::format(R"(struct Arguments {{
{}}};

NORMRUN_KERNEL({}, Config::threads, {})(const Arguments args) {{
  FewRows<Config> products({});
{}  products.{}, {});
}}
)",
                             indented(fields, 1), name, kernel.tiling.blocks_per_sm, rows, indented(code.lines, 1), start, join(parts));
  return source;
}

}  // namespace normrun::cuda
