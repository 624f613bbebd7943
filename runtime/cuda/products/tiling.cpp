#include "cuda/products/tiling.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {
int knob(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : otherwise;
}
namespace {

constexpr int product_warps = product_threads / warp_size;
/// From the end of one dependent kernel to the first results of the next.
constexpr double kernel_latency = 2;
/// What a cuBLASLt product of few rows takes beyond moving its weights.
constexpr double library_latency = 4;
/// What one SM can draw from L2, and its FMAs that are left beside their loads from shared memory.
constexpr double sm_bytes_a_microsecond = 60e3;
constexpr double sm_fmas_a_microsecond = 130e3;

double weight_bytes(const Product& product, DType dtype, SymbolValues sizes) {
  const Gemm& gemm = product.gemm;
  const Size matrices = product.layout.batch_stride != 0 ? gemm.batches : 1;
  return static_cast<double>(bytes_of(dtype, (matrices * gemm.columns * gemm.depth).value(sizes)));
}

std::optional<ProductTiling> tiling_with(int strips, int blocks_per_sm, const ProductKernel& kernel,
                                         const Target& target, SymbolValues largest) {
  const Product& lead = kernel.lead();
  const auto rows = static_cast<int>(lead.gemm.rows.value(largest));
  const std::int64_t batches = lead.gemm.batches.value(largest);
  const std::int64_t depth = lead.gemm.depth.factor();
  const int step_depth = product_warps * strip_step_bytes / strip_columns * 8 / bits_of(lead.layout.dtype);
  const std::int64_t steps = divide_up(depth, step_depth);
  std::int64_t tiles = 0;
  double bytes = 0;
  for (const ProductPart& part : kernel.parts) {
    tiles += divide_up(part.products[0].gemm.columns.factor(), strips * strip_columns / count_of(part.products));
    for (const Product& product : part.products) bytes += weight_bytes(product, product.layout.dtype, largest);
  }
  const std::int64_t most_blocks = std::max<std::int64_t>(target.sm_count * knob("NR_WIDE", 1) / batches, 1);
  const std::int64_t rounds = divide_up(tiles, most_blocks);

  ProductTiling tiling{};
  tiling.strips = strips;
  tiling.blocks = static_cast<int>(knob("NR_EVEN", 1) ? divide_up(tiles, rounds) : std::min(tiles, most_blocks));
  tiling.blocks_per_sm = blocks_per_sm;
  // All these kernels ask for the same shared memory. An SM would have to drain to change its split with L1.
  tiling.shared_bytes = target.shared_bytes_for(blocks_per_sm);
  const int prologue_bytes = kernel.prologue ? SharedLayout(kernel.prologue->schedule, Workload(kernel.prologue->region)).total : 0;
  tiling.partials_offset = static_cast<int>(round_up(prologue_bytes, 128));
  tiling.rows_offset = tiling.partials_offset + static_cast<int>(sizeof(float)) * product_warps * rows * partial_pitch_for(strips);
  const int room = tiling.shared_bytes - tiling.rows_offset;
  const int slot_bytes = product_warps * strips * strip_step_bytes;
  const int row_step_bytes = row_pitch_for(rows) * step_depth * bytes_of(lead.gemm.a.dtype);
  const std::int64_t slots_beside_rows = (room - steps * row_step_bytes) / slot_bytes;
  const std::int64_t streaming_slots = room / (slot_bytes + row_step_bytes);
  tiling.holds_rows = kernel.prologue || slots_beside_rows >= (rounds > 1 ? divide_up(streaming_slots, 2) : streaming_slots);
  tiling.slots = static_cast<int>(std::min({tiling.holds_rows ? slots_beside_rows : streaming_slots, rounds * steps, std::int64_t{knob("NR_SLOTS", 99)}}));
  if (tiling.slots < std::min<std::int64_t>(2, rounds * steps)) return std::nullopt;
  tiling.ring_offset = tiling.rows_offset + row_step_bytes * static_cast<int>(tiling.holds_rows ? steps : tiling.slots);

  const auto waves = static_cast<double>(divide_up(batches * tiling.blocks, target.sm_count));
  const std::int64_t block_weights = rounds * strips * strip_columns * depth;
  const auto block_bytes = static_cast<double>(bytes_of(lead.layout.dtype, block_weights) +
                                               bytes_of(lead.gemm.a.dtype, (tiling.holds_rows ? 1 : rounds) * rows * depth));
  const auto fmas = static_cast<double>(lead.gemm.a.dtype == DType::float32 ? block_weights * rows : 0);
  const double on_sm = std::max(block_bytes / sm_bytes_a_microsecond, fmas / sm_fmas_a_microsecond);
  tiling.expected_microseconds = waves * kernel_latency + std::max(target.microseconds_to_move(bytes), waves * on_sm) + 0.01 * waves * on_sm;
  return tiling;
}

}  // namespace

std::optional<ProductTiling> choose_tiling(const ProductKernel& kernel, const Target& target, SymbolValues largest) {
  std::optional<ProductTiling> best;
  // Half an SM leaves room for the next kernel to start early. A whole one serves where that is too little.
  for (int blocks_per_sm = 2; blocks_per_sm > 0 && !best; --blocks_per_sm) {
    for (const int strips : {2, 4}) {
      if (knob("NR_STRIPS", strips) != strips) continue;
      const std::optional<ProductTiling> tiling = tiling_with(strips, blocks_per_sm, kernel, target, largest);
      if (tiling && (!best || tiling->expected_microseconds < best->expected_microseconds)) best = tiling;
    }
  }
  return best;
}

double microseconds_apart(const ProductKernel& kernel, const Target& target, SymbolValues largest) {
  double total = kernel.prologue ? kernel_latency : 0;
  for (const ProductPart& part : kernel.parts) {
    total += part.epilogue ? kernel_latency : 0;
    for (const Product& product : part.products) {
      const double widened = weight_bytes(product, product.gemm.b.dtype, largest);
      total += library_latency + target.microseconds_to_move(widened);
      if (product.conversion)
        total += kernel_latency + target.microseconds_to_move(widened + weight_bytes(product, product.layout.dtype, largest));
    }
  }
  return total + knob("NR_FAVOUR", 0);
}

std::string describe(const ProductKernel& kernel) {
  const ProductTiling& tiling = kernel.tiling;
  return fmt::format("few_rows strips={} slots={}{}{}", tiling.strips, tiling.slots, tiling.holds_rows ? " holds_rows" : "",
                     kernel.prologue ? ", after " + to_string(kernel.prologue->schedule) : "");
}

}  // namespace normrun::cuda
