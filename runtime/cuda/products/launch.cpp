#include "cuda/products/launch.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cuda/codegen/product_source.hpp"
#include "cuda/products/tiling.hpp"

namespace normrun::cuda {
namespace {

/// Whether the weights are inputs that the plan leaves as they are.
bool has_settled_weights(const ProductKernel& kernel, const Fusion& fusion, const Program& program) {
  const auto is_settled = [&](const Product& product) {
    const std::optional<int> binding = fusion.buffers[product.weights.buffer].binding;
    return binding && program.bindings[*binding].role != Binding::Role::output && !program.is_updated(*binding);
  };
  return std::ranges::all_of(kernel.parts,
                             [&](const ProductPart& part) { return std::ranges::all_of(part.products, is_settled); });
}

/// An upper bound, since it pads each accumulator to 8 bytes.
std::int64_t partial_bytes(const ProductKernel& kernel) {
  const ProductPart& part = kernel.parts[0];
  if (!part.reduces()) return 0;
  std::int64_t bytes = 0;
  for (int index = 0; index < count_of(part.epilogue->terms); ++index) {
    const Term& term = part.epilogue->terms[index];
    if (term.kind == Term::Kind::reduce && accumulator_of(*part.epilogue, index) == index)
      bytes += round_up(std::int64_t{is_moment(term.reduction) ? 3 : 1} * bytes_of(carrier_of(term.dtype)), 8);
  }
  return bytes * std::get<ManyRowTiling>(kernel.tiling.form).partials * kernel.lead().gemm.columns.factor();
}

}  // namespace

Operation plan_products(const ProductKernel& kernel, std::span<const Stage> stages, const Fusion& fusion,
                        const Program& program, SymbolValues largest, bool follows_own_kernel, StagePlanner& planner) {
  const ProductTiling& tiling = kernel.tiling;
  const auto* const many = std::get_if<ManyRowTiling>(&tiling.form);
  const Size blocks = kernel.lead().gemm.batches * tiling.blocks;
  const KernelShape shape{many != nullptr ? many_row_threads : few_row_threads, tiling.shared_bytes,
                          many != nullptr ? many->cluster : 1, false};
  PlanSummary::Kernel summary = planner.describe(stages);
  summary.multiplier = PlanSummary::Multiplier::own;
  summary.cut_reason = "a product needs whole rows";
  summary.schedules = {std::visit([](const auto& form) { return describe(form); }, tiling.form) +
                       (kernel.prologue ? ", after " + to_string(kernel.prologue->schedule) : "")};
  summary.expected_microseconds = tiling.expected_microseconds;
  summary.blocks = blocks.value(largest);
  summary.threads = shape.threads;
  summary.shared_bytes = shape.shared_bytes;

  // Each of our kernels waits for all earlier work before it lets the next one start. So from a plan's second kernel
  // on, nothing can be writing its inputs.
  const bool loads_early = follows_own_kernel && has_settled_weights(kernel, fusion, program);
  const auto sources = [&](Naming naming, int scratch) {
    std::vector all{generate_product_source(kernel, {summary.name, largest, naming, loads_early, scratch})};
    if (kernel.parts[0].reduces())
      all.push_back(generate_totals_source(kernel, {summary.name + "_totals", largest, naming, false, scratch}));
    return all;
  };
  summary.sources =
      map_to_vector(sources(Naming::by_tensor, -1), [](const KernelSource& source) { return source.text; });
  const int scratch = planner.add(stages, summary, largest, partial_bytes(kernel), kernel.on_chip);

  const std::vector<KernelSource> own = sources(Naming::by_role, scratch);
  KernelChain chain{{{{}, own[0], shape}}, {blocks * shape.threads}};
  if (own.size() > 1) {
    chain.kernels.push_back({{}, own[1], {consumer_warps * warp_size, 0, 1, false}});
    chain.threads.push_back(kernel.lead().gemm.columns * warp_size);
  }
  return {std::move(chain), scratch};
}

}  // namespace normrun::cuda
