#include "cuda/codegen/product_source.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"
#include "cuda/codegen/product_structs.hpp"
#include "cuda/codegen/region_source.hpp"

namespace normrun::cuda {
namespace {

bool has_64_bit_index(const ProductKernel& kernel, SymbolValues largest) {
  const auto converts_many = [&](const Product& product) {
    return std::ranges::any_of(std::array{&product.a, &product.weights}, [&](const StoredMatrix* operand) {
      return operand->conversion && needs_64_bit_index(operand->conversion->region, largest);
    });
  };
  return std::ranges::any_of(kernel.parts, [&](const ProductPart& part) {
    const Gemm& gemm = part.products[0].gemm;
    return (gemm.batches * gemm.rows * gemm.columns).value(largest) > max_32_bit_index ||
           (part.epilogue && needs_64_bit_index(*part.epilogue, largest)) ||
           std::ranges::any_of(part.products, converts_many);
  });
}

class ProductWriter {
 public:
  ProductWriter(const ProductKernel& kernel, const ProductSourceOptions& options)
      : kernel_(kernel), options_(options), source_{options.name, "", {}} {}

  KernelSource write(const FewRowTiling& tiling) && {
    begin(kernel_.prologue ? Lines{"few_rows", "rows"} : Lines{"few_rows"});
    write_config({fmt::format("int rows = {}, threads = {}, strips = {}, turns = {}, slots = {}",
                              lead_.gemm.rows.value(options_.largest), few_row_threads, tiling.strips, tiling.turns,
                              tiling.slots),
                  fmt::format("bool is_batched = {}, converts = {}, refills = {}, holds_rows = {}, loads_early = {}",
                              lead_.gemm.batches != 1, lead_.weights.conversion.has_value(), tiling.refills,
                              tiling.holds_rows, options_.loads_early),
                  fmt::format("int partials_offset = {}, rows_offset = {}, ring_offset = {}", tiling.partials_offset,
                              tiling.rows_offset, tiling.ring_offset)});
    kernel_.prologue ? write_prologue() : write_a();
    const std::string parts = write_parts(tiling.strips * strip_columns);
    Lines body{fmt::format("FewRows<Config> products({});", declarations_.index(lead_.gemm.rows))};
    for (const auto& [buffer, bytes] : kernel_.parameters) {
      body.push_back(fmt::format("products.prefetch({}, {});",
                                 declarations_.pointer(buffer, DType::boolean, false, "parameter", 1), bytes));
    }
    body.push_back(kernel_.prologue
                       ? "products.run_after([&]() NORMRUN_INLINE { prologue::run(args.prologue, products); }, " +
                             parts + ");"
                       : "products.run(args.a.matrix(0, products.batch()), " + parts + ");");
    return end("const Arguments", few_row_threads, body);
  }

  KernelSource write(const ManyRowTiling& tiling) && {
    begin({"many_rows"});
    write_config({fmt::format("int tile_columns = {}, stages = {}, cluster = {}", tiling.tile_columns, tiling.stages,
                              tiling.cluster),
                  fmt::format("bool permutes = {}, unrolls = {}", tiling.permutes, tiling.unrolls)});
    write_tensor_maps(tiling);
    write_a();
    write_parts(tiling.tile_columns);
    return end(
        "const NORMRUN_GRID_CONSTANT Arguments", many_row_threads,
        {fmt::format("ManyRows<Config, RowOperand, decltype(args.part_0)>(args.a, args.part_0, {}).run(args.maps);",
                     declarations_.index(lead_.gemm.rows))});
  }

  KernelSource write_totals() && {
    begin({"column_totals", "product_parts"});
    write_column_epilogue(kernel_.parts[0], options_.scratch, "ColumnEpilogue", options_.naming, source_);
    fields_.emplace_back("ColumnEpilogue epilogue;");
    return end("const Arguments", consumer_warps * warp_size,
               {fmt::format("merge_partials<{}, {}>(args.epilogue);", lead_.gemm.columns.factor(),
                            std::get<ManyRowTiling>(kernel_.tiling.form).partials)});
  }

 private:
  void begin(const Lines& headers) {
    for (const std::string& header : headers) source_.text += fmt::format("#include \"{}.cuh\"\n", header);
    source_.text += fmt::format("\nusing namespace normrun;\nusing Index = {};\n\n",
                                has_64_bit_index(kernel_, options_.largest) ? "long long" : "int");
  }

  void write_config(Lines constants) {
    constants.insert(constants.begin(),
                     {fmt::format("int depth = {}, blocks = {}", lead_.gemm.depth.factor(), kernel_.tiling.blocks),
                      fmt::format("bool is_along_depth = {}, has_prologue = {}", lead_.weights.layout.transposed,
                                  kernel_.prologue || lead_.a.conversion)});
    for (std::string& constant : constants) constant = fmt::format("static constexpr {};", constant);
    source_.text += fmt::format(
        "struct Config {{\n  using Index = ::Index;\n  using Operand = {};\n  using Stored = {};\n{}}};\n\n",
        type_name(lead_.gemm.a.dtype), type_name(lead_.weights.layout.dtype), indented(constants, 1));
  }

  void write_prologue() {
    source_.text += "namespace prologue {\n";
    write_region(
        {kernel_.prologue->region, kernel_.prologue->schedule, lead_.a.buffer},
        "template <class Products>\nNORMRUN_INLINE inline void run(const Arguments& args, const Products& products)",
        "prologue", options_.largest, options_.naming, source_);
    source_.text += "}  // namespace prologue\n\n";
    fields_.emplace_back("prologue::Arguments prologue;");
  }

  void write_a() {
    write_rows(lead_, "RowOperand", options_.naming, source_);
    fields_.emplace_back("RowOperand a;");
  }

  /// The boxes are those that `OperandStages` copies.
  void write_tensor_maps(const ManyRowTiling& tiling) {
    const auto add = [&](int buffer, TensorBoxes boxes) {
      source_.arguments.push_back({KernelArgument::Kind::tensor_map, buffer, {}, 1, std::move(boxes)});
    };
    const Size& depth = lead_.gemm.depth;
    const Size& columns = lead_.gemm.columns;
    const int half = tiling.tile_columns / 2;
    add(lead_.a.buffer, {{depth, lead_.gemm.rows}, {1, lead_.a.layout.leading}, {stage_depth, tile_rows}});
    for (const Product& product : kernel_.parts[0].products) {
      const Size& line = product.weights.layout.leading;
      if (tiling.permutes) {
        // Of 32 columns, the one at 8t + 2j + e takes the place 8j + 2t + e, which wgmma gives to the lanes 4g + t.
        add(product.weights.buffer, {{depth, 2, 4, 4, columns.over(32).value()},
                                     {1, line, line * 8, line * 2, line * 32},
                                     {stage_depth, 2, 4, 4, half / 32}});
      } else if (product.weights.layout.transposed) {
        add(product.weights.buffer, {{depth, columns}, {1, line}, {stage_depth, half}});
      } else {
        add(product.weights.buffer, {{columns, depth}, {1, line}, {stage_depth, stage_depth}});
      }
    }
    fields_.push_back(fmt::format("TensorMaps<{}> maps;", kernel_.parts[0].products.size()));
  }

  /// Returns the list of the parts among the arguments.
  std::string write_parts(int tile_columns) {
    Lines parts;
    for (const ProductPart& part : kernel_.parts) {
      const int number = count_of(parts);
      Lines weights;
      for (const Product& product : part.products) {
        weights.push_back(fmt::format("{}{}", weights.empty() ? "Weights" : "SecondWeights", number));
        write_weights(product, weights.back(), options_.naming, source_);
      }
      write_epilogue(part, kernel_.on_chip, options_.scratch, fmt::format("Epilogue{}", number), options_.naming,
                     source_);
      fields_.push_back(fmt::format("Part<{0}, {1}, {2}, {3}, Epilogue{4}> part_{4};",
                                    part.products[0].gemm.columns.factor(), part.partner, tile_columns,
                                    weights.size() == 1 ? weights[0] : "MatrixPair<" + join(weights) + ">", number));
      parts.push_back(fmt::format("args.part_{}", number));
    }
    return join(parts);
  }

  KernelSource end(const std::string& arguments_type, int threads, const Lines& body) {
    append_all(fields_, declarations_.fields());
    append_all(source_.arguments, declarations_.arguments());
    source_.text += fmt::format("struct Arguments {{\n{}}};\n\nNORMRUN_KERNEL({}, {}, {})({} args) {{\n{}}}\n",
                                indented(fields_, 1), source_.name, threads, kernel_.tiling.blocks_per_sm,
                                arguments_type, indented(body, 1));
    return std::move(source_);
  }

  const ProductKernel& kernel_;
  const ProductSourceOptions& options_;
  const Product& lead_ = kernel_.lead();
  KernelSource source_;
  /// The fields of the kernel's arguments. Those of `declarations_` come last.
  Lines fields_;
  const Region no_region_{};
  Declarations declarations_{no_region_, options_.naming};
};

}  // namespace

KernelSource generate_product_source(const ProductKernel& kernel, const ProductSourceOptions& options) {
  return std::visit([&](const auto& tiling) { return ProductWriter(kernel, options).write(tiling); },
                    kernel.tiling.form);
}

KernelSource generate_totals_source(const ProductKernel& kernel, const ProductSourceOptions& options) {
  return ProductWriter(kernel, options).write_totals();
}

}  // namespace normrun::cuda
