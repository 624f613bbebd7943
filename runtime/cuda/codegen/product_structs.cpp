#include "cuda/codegen/product_structs.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"
#include "cuda/codegen/region_source.hpp"
#include "cuda/products/embedding.hpp"

namespace normrun::cuda {
namespace {

/// Loads that a kernel starts together, and that a later call gets as the parameter `name`.
struct EarlyLoads {
  const char* type;
  const char* method;
  const char* name;
  Lines fields{};
  Lines values{};
};

/// Writes one struct. Its methods work on one element at a time, or on one vector of a many-row kernel.
class StructWriter {
 public:
  StructWriter(Region region, bool takes_vectors, Naming naming)
      : region_(std::move(region)),
        takes_vectors_(takes_vectors),
        declarations_(region_, naming),
        expressions_(region_, declarations_, lines_, false) {}

  void weights(const Product& product) {
    matrix_method(product.weights, "Config::Stored");
    methods_ += "  static constexpr int count = 1;\n";
    if (!product.has_few_rows) return;
    const std::string weight = product.weights.conversion ? converted(*product.weights.conversion, false) : "stored";
    method("float convert(int /*strip*/, Coordinates<Index> at, float stored)", lines_, weight);
  }

  void rows(const Product& product) {
    matrix_method(product.a, "Config::Operand");
    if (!product.a.conversion) return;
    const std::string value = converted(*product.a.conversion, true);
    load_method(for_cell_, "Coordinates<Index> at", {});
    method("auto convert(const Loaded& loaded, Pack<float, 8> stored)", lines_, value);
  }

  void epilogue(const ProductPart& part, const std::vector<int>& on_chip, int scratch) {
    if (takes_vectors_) columns_ = part.products[0].gemm.columns;
    std::map<int, std::string> results;
    for (const Product& product : part.products) {
      const int number = count_of(results);
      results[product.result] = result_of(product, number, !contains(on_chip, product.result));
    }
    const std::vector<int> totals = reductions();
    std::vector<Store> stores = region_.stores;
    if (part.reduces()) std::erase_if(stores, [&](const Store& store) { return (store.axes & region_.reduced) == 0; });
    std::vector<int> wanted = map_to_vector(totals, [&](int total) { return region_.terms[total].operands[0]; });
    for (const Store& store : stores) wanted.push_back(store.term);
    for (const int index : loads_behind(wanted)) {
      const auto result = results.find(region_.terms[index].access.buffer);
      expressions_.define(index, result != results.end() ? result->second : load(region_.terms[index], true));
    }
    for (const Store& store : stores) write_store(store);
    if (part.reduces()) {
      const Lines summands =
          map_to_vector(totals, [&](int total) { return expressions_.in_slab(region_.terms[total].operands[0]); });
      stores_.push_back(fmt::format("totals.add({});", join(summands)));
    }

    const std::string cell = fmt::format("const Cell<Index, {}>& tile", part.partner);
    const std::string place = "const Coordinates<Index> at = tile.place();";
    load_method(for_cell_, cell, {place});
    lines_.insert(lines_.begin(), place);
    lines_.emplace_back("if (tile.is_spare) return;");
    append_all(lines_, stores_);
    if (!takes_vectors_)
      return method(fmt::format("void finish({}, const Loaded& loaded, const float* sums)", cell), lines_);
    load_method(for_columns_, cell, {place});
    totals_members(scratch);
    prefetches_.insert(prefetches_.begin(), place);
    method(fmt::format("void prefetch({})", cell), prefetches_);
    method(fmt::format("void finish({}, const Loaded& loaded, const Parameters& parameters, const Pack<float, 8>* "
                       "sums, VectorTotals<Totals>& totals)",
                       cell),
           lines_);
  }

  void column_epilogue(int scratch) {
    const std::vector<int> totals = reductions();
    std::vector<Store> stores = region_.stores;
    std::erase_if(stores, [&](const Store& store) { return (store.axes & region_.reduced) != 0; });
    Lines names;
    for (const int total : totals) {
      names.push_back(declarations_.fresh_name("total"));
      lines_.push_back(fmt::format("{} {};", accumulator_type(region_.terms[total]), names.back()));
    }
    lines_.push_back(fmt::format("totals.get({});", join(names)));
    for (int index = 0; index < count_of(region_.terms); ++index) {
      if (region_.terms[index].kind != Term::Kind::reduce) continue;
      const auto total = std::ranges::find(totals, accumulator_of(region_, index));
      expressions_.define(index, names[total - totals.begin()] + result_member(region_.terms[index].reduction));
    }
    for (const int index : loads_behind(map_to_vector(stores, [](const Store& store) { return store.term; })))
      expressions_.define(index, load(region_.terms[index], false));
    for (const Store& store : stores) write_store(store);
    append_all(lines_, stores_);
    totals_members(scratch);
    method("void finish(Coordinates<Index> at, const Totals& totals)", lines_);
  }

  void append_to(KernelSource& source, const std::string& name) const {
    source.text += fmt::format("struct {} {{\n{}\n{}}};\n\n", name, indented(declarations_.fields(), 1), methods_);
    append_all(source.arguments, declarations_.arguments());
  }

 private:
  void method(const std::string& head, Lines body, const std::string& result = "") {
    if (!result.empty()) body.push_back("return " + result + ";");
    methods_ +=
        fmt::format("  NORMRUN_INLINE {} const {{\n    const auto& args = *this;\n{}  }}\n", head, indented(body, 2));
  }

  std::string size(const Size& value) {
    return value.is_static() ? fmt::format("{}LL", value.factor()) : declarations_.size_argument(value);
  }

  std::string pointer(int buffer, DType dtype, bool writable, const std::string& word, bool is_vector) {
    return declarations_.pointer(
        buffer, dtype, writable, word,
        is_vector ? std::min(static_cast<int>(bytes_of(dtype, many_row_vector)), vector_bytes) : 1);
  }

  void matrix_method(const StoredMatrix& matrix, const std::string& type) {
    std::string base = declarations_.pointer(matrix.buffer, matrix.layout.dtype, false, "elements", vector_bytes);
    if (matrix.layout.batch_stride != 0) base += " + batch * " + size(matrix.layout.batch_stride);
    method(fmt::format("Matrix<{}> matrix(int /*strip*/, int batch)", type), {},
           fmt::format("{{{}, {}}}", base, size(matrix.layout.leading)));
  }

  /// A struct of these loads, and the method that fills it. A kernel calls that early, so that no arithmetic waits for
  /// it.
  void load_method(const EarlyLoads& loads, const std::string& parameter, const Lines& start) {
    methods_ += fmt::format("  struct {} {{\n{}  }};\n", loads.type, indented(loads.fields, 2));
    method(fmt::format("{} {}({})", loads.type, loads.method, parameter), start, "{" + join(loads.values) + "}");
  }

  void totals_members(int scratch) {
    const Lines types = map_to_vector(reductions(), [&](int total) { return accumulator_type(region_.terms[total]); });
    if (types.empty()) return static_cast<void>(methods_ += "  using Totals = NoTotals;\n");
    methods_ += fmt::format("  using Totals = AccumulatorTuple<{}>;\n", join(types));
    method("Totals* partials()", {},
           "reinterpret_cast<Totals*>(" + declarations_.pointer(scratch, DType::float32, true, "scratch", 1) + ")");
  }

  /// The reductions that have an accumulator of their own.
  std::vector<int> reductions() const {
    std::vector<int> totals = indices(0, count_of(region_.terms));
    std::erase_if(totals, [&](int index) {
      return region_.terms[index].kind != Term::Kind::reduce || accumulator_of(region_, index) != index;
    });
    return totals;
  }

  /// The loads that these terms need, short of any reduction.
  std::vector<int> loads_behind(const std::vector<int>& terms) const {
    const std::vector<bool> is_behind = terms_behind(region_, terms);
    std::vector<int> loads = indices(0, count_of(is_behind));
    std::erase_if(loads, [&](int index) { return !is_behind[index] || region_.terms[index].kind != Term::Kind::load; });
    return loads;
  }

  /// Adds what lies at a `Place` to these loads, and returns the expression of its value.
  std::string load_early(EarlyLoads& loads, const std::string& word, DType dtype, const std::string& place,
                         bool is_vector) {
    const std::string name = declarations_.fresh_name(word + "_in");
    loads.fields.push_back(is_vector ? fmt::format("RawVector<{}, 8> {};", type_name(dtype), name)
                                     : fmt::format("{} {};", type_name(dtype), name));
    loads.values.push_back(is_vector ? "vector_at(" + place + ")" : "(" + place + ").element()");
    return fmt::format("{}({}.{})", is_vector ? "widen" : "widen_one", loads.name, name);
  }

  /// Whether a many-row epilogue's tensor is the same for all rows. Its axes are then among the innermost of the nest.
  bool is_per_column(AxisSet axes) const {
    const std::vector<int>& order = region_.nest.batch;
    const auto outermost = std::ranges::find_if(order, [&](int axis) { return has_axis(axes, axis); });
    return columns_ != 0 && extent_along(region_, axis_set({outermost, order.end()})).divides(columns_);
  }

  std::string load(const Term& term, bool is_early) {
    const bool is_vector = takes_vectors_ && vector_pattern(region_, term.access, term.dtype) == AccessPattern::aligned;
    const std::string word = declarations_.word_for(term);
    const std::string place = declarations_.place(term, Declarations::Slabs::any, [&](const Access& access) {
      return pointer(access.buffer, term.dtype, false, word, is_vector);
    });
    if (is_vector && region_.is_full(term.axes)) prefetches_.push_back("prefetch_l2(" + place + ".address());");
    return is_early
               ? load_early(is_per_column(term.axes) ? for_columns_ : for_cell_, word, term.dtype, place, is_vector)
               : "widen_one((" + place + ").element())";
  }

  std::string converted(const Conversion& conversion, bool loads_early) {
    const int last = region_.stores[0].term;
    for (const int index : loads_behind({last}))
      expressions_.define(index, index == conversion.stored_term ? "stored" : load(region_.terms[index], loads_early));
    const int unrounded = expressions_.unrounded(last);
    // The kernel rounds floats itself, two at a time.
    return expressions_.in_slab(carrier_of(region_.terms[unrounded].dtype) == DType::float32 ? unrounded : last);
  }

  std::string bind(const std::string& word, const std::string& value) {
    std::string name = declarations_.fresh_name(word);
    lines_.push_back(fmt::format("const auto {} = {};", name, value));
    return name;
  }

  void add_store(const std::string& condition, const std::string& address, DType dtype, const std::string& word,
                 const std::string& value) {
    const std::string bits =
        bind(word + "_out", fmt::format(fmt::runtime(takes_vectors_ ? "narrow<{}, 8>({})" : "narrow_one<{}>({})"),
                                        type_name(dtype), value));
    stores_.push_back(
        (condition.empty() ? "" : "if (" + condition + ") ") +
        fmt::format(fmt::runtime(takes_vectors_ ? "store_vector({}, {}, 8);" : "*({}) = {};"), address, bits));
  }

  /// The address of the cell in a matrix of the result's shape.
  std::string cell_in(int buffer, const MatrixLayout& layout, const std::string& word, bool writable) {
    std::string address = pointer(buffer, layout.dtype, writable, word, takes_vectors_);
    if (layout.batch_stride != 0) address += " + tile.batch * " + size(layout.batch_stride);
    if (layout.leading != 0) address += " + tile.row * " + size(layout.leading);
    return address + " + tile.column";
  }

  /// Applies what the compiler has folded into the matmul itself, and returns the name of the result.
  std::string result_of(const Product& product, int number, bool is_stored) {
    const Gemm& gemm = product.gemm;
    const Epilogue& folded = gemm.epilogue;
    const auto real = [](double value) { return literal(Number(value), DType::float32); };
    std::string value = fmt::format("sums[{}]", number);
    if (folded.alpha != 1) value += " * " + real(folded.alpha);
    if (product.addend) {
      const std::string word = gemm.c ? "c" : "bias";
      const std::string address = cell_in(*product.addend, gemm.c.value_or(MatrixLayout{gemm.y.dtype, 0}), word, false);
      if (gemm.c) prefetches_.push_back("prefetch_l2(" + address + ");");
      value += " + " + load_early(takes_vectors_ && !gemm.c ? for_columns_ : for_cell_, word, gemm.y.dtype,
                                  "place_in(" + address + ", 0)", takes_vectors_);
      if (gemm.c && folded.beta != 1) value += " * " + real(folded.beta);
    }
    if (folded.activation == Epilogue::Activation::relu) value = fmt::format("math::max({}, 0.0F)", value);
    if (folded.activation == Epilogue::Activation::gelu) {
      value = fmt::format("{0} * math::sigmoid({0} * math::fmadd({0} * {0}, {1}, {2}))", bind("linear", value),
                          real(gelu_cubic), real(gelu_linear));
    }
    value = bind("unrounded", value);
    if (is_stored) add_store("", cell_in(product.result, gemm.y, "product", true), gemm.y.dtype, "product", value);
    return bind("product", fmt::format("round_to<{}>({})", type_name(gemm.y.dtype), value));
  }

  void write_store(const Store& store) {
    for (const Guard& lookup : store.access.guards) {
      // An index may be loaded early only if no other guard protects that load.
      if (!std::ranges::all_of(store.access.guards, &Guard::is_lookup) || declarations_.has_index(lookup)) continue;
      const std::string table = declarations_.table_of(lookup);
      const std::string place =
          fmt::format("place_in({}, {})", table, declarations_.offset(Declarations::place_of(lookup)));
      declarations_.define_index(lookup, load_early(for_cell_, "index", lookup.index_dtype, place, false));
    }
    const Term& term = region_.terms[store.term];
    const std::string word = declarations_.word_for(term);
    const std::string value = expressions_.in_slab(expressions_.unrounded(store.term));
    const std::string target = pointer(store.access.buffer, term.dtype, true, word, takes_vectors_);
    add_store(declarations_.store_condition(store, false), target + " + (" + declarations_.offset(store.access) + ")",
              term.dtype, word, value);
  }

  const Region region_;
  const bool takes_vectors_;
  Lines lines_;
  Declarations declarations_;
  Expressions expressions_;
  EarlyLoads for_cell_{"Loaded", "load", "loaded"};
  /// With many rows, what is the same for all of them.
  EarlyLoads for_columns_{"Parameters", "load_parameters", "parameters"};
  Size columns_ = 0;
  Lines prefetches_;
  Lines stores_;
  std::string methods_;
};

Region region_of(const StoredMatrix& operand) { return operand.conversion ? operand.conversion->region : Region(); }

}  // namespace

void write_weights(const Product& product, const std::string& name, Naming naming, KernelSource& source) {
  StructWriter writer(region_of(product.weights), false, naming);
  writer.weights(product);
  writer.append_to(source, name);
}

void write_rows(const Product& product, const std::string& name, Naming naming, KernelSource& source) {
  StructWriter writer(region_of(product.a), true, naming);
  writer.rows(product);
  writer.append_to(source, name);
}

void write_epilogue(const ProductPart& part, const std::vector<int>& on_chip, int scratch, const std::string& name,
                    Naming naming, KernelSource& source) {
  StructWriter writer(part.epilogue.value_or(Region()), !part.products[0].has_few_rows, naming);
  writer.epilogue(part, on_chip, scratch);
  writer.append_to(source, name);
}

void write_column_epilogue(const ProductPart& part, int scratch, const std::string& name, Naming naming,
                           KernelSource& source) {
  StructWriter writer(*part.epilogue, false, naming);
  writer.column_epilogue(scratch);
  writer.append_to(source, name);
}

}  // namespace normrun::cuda
