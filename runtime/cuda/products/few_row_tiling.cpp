#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cuda/products/tiling.hpp"
#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {
int knob(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : otherwise;
}
namespace {

/// From the end of one dependent kernel to the first results of the next.
constexpr double kernel_latency = 2;
/// What a cuBLASLt product of few rows takes beyond moving its weights.
constexpr double library_latency = 4;
/// What one SM can draw from L2, and its FMAs that are left beside their loads from shared memory.
constexpr double sm_bytes_a_microsecond = 60e3;
constexpr double sm_fmas_a_microsecond = 130e3;

double weight_bytes(const Product& product, DType dtype, SymbolValues sizes) {
  const Gemm& gemm = product.gemm;
  const Size matrices = product.weights.layout.batch_stride != 0 ? gemm.batches : 1;
  return static_cast<double>(bytes_of(dtype, (matrices * gemm.columns * gemm.depth).value(sizes)));
}

class FewRowTiler {
 public:
  FewRowTiler(const ProductKernel& kernel, const Target& target, SymbolValues largest)
      : kernel_(kernel), target_(target), largest_(largest) {}

  std::optional<ProductTiling> tile(int strips, int turns, int blocks_per_sm) const {
    std::int64_t tiles = 0;
    for (const ProductPart& part : kernel_.parts)
      tiles += divide_up(part.products[0].gemm.columns.factor(), strips * strip_columns / count_of(part.products));
    const std::int64_t most_blocks = std::max<std::int64_t>(target_.sm_count * knob("NR_WIDE", 1) / batches_, 1);
    const std::int64_t rounds = divide_up(tiles, most_blocks);
    // All these kernels ask for the same shared memory. An SM would have to drain to change its split with L1.
    const int shared_bytes = target_.shared_bytes_for(knob("NR_SHARE", blocks_per_sm));
    const std::optional<FewRowTiling> form = lay_out(strips, turns, rounds, shared_bytes);
    if (!form) return std::nullopt;
    const auto blocks = static_cast<int>(divide_up(tiles, rounds));
    return ProductTiling{*form, blocks, blocks_per_sm, shared_bytes, expected_microseconds(*form, blocks, rounds)};
  }

  double microseconds_apart() const {
    double total = kernel_.prologue ? kernel_latency : 0;
    for (const ProductPart& part : kernel_.parts) {
      total += part.epilogue ? kernel_latency : 0;
      for (const Product& product : part.products) {
        const double widened = weight_bytes(product, product.gemm.b.dtype, largest_);
        total += library_latency + target_.microseconds_to_move(widened);
        if (product.weights.conversion)
          total += kernel_latency + target_.microseconds_to_move(widened + weight_bytes(product, stored_, largest_));
      }
    }
    return total + knob("NR_FAVOUR", 0);
  }

 private:
  std::optional<FewRowTiling> lay_out(int strips, int turns, std::int64_t rounds, int shared_bytes) const {
    const int step_depth = turns * turn_bytes * 8 / bits_of(stored_);
    const std::int64_t steps = divide_up(depth_, step_depth);
    const int prologue_bytes =
        kernel_.prologue ? SharedLayout(kernel_.prologue->schedule, Workload(kernel_.prologue->region)).total : 0;
    const auto partials_offset = static_cast<int>(round_up(prologue_bytes, 128)) + 128;
    const int partial_bytes = few_row_threads / warp_size * rows_ * partial_pitch_for(strips) * static_cast<int>(sizeof(float));
    const auto rows_offset = static_cast<int>(round_up(partials_offset + partial_bytes, 128));
    const auto ring_offset = [&](std::int64_t row_steps) {
      const int padding = row_padding_for(bits_of(stored_) < bits_of(operand_));
      return round_up(rows_offset + rows_ * (bytes_of(operand_, row_steps * step_depth) + padding), 128);
    };
    const int slot_bytes = strips * strip_columns * ring_pitch_for(turns);
    const std::int64_t slots_beside_rows = (shared_bytes - ring_offset(steps)) / slot_bytes;
    if (slots_beside_rows >= rounds * steps) {
      return FewRowTiling{strips, turns, static_cast<int>(rounds * steps), false, true, partials_offset, rows_offset, static_cast<int>(ring_offset(steps))};
    }
    const std::int64_t useful_slots = std::max(knob("NR_RING", 48) * 1024 / (strips * strip_columns * turns * turn_bytes), 2) + 1;
    const std::int64_t streaming_slots = std::min({(shared_bytes - ring_offset(0) - 128) / (slot_bytes + rows_ * bytes_of(operand_, step_depth)), useful_slots, steps + 1});
    const bool holds_rows = kernel_.prologue || slots_beside_rows >= streaming_slots - (rounds > 1 ? 1 : 0);
    const std::int64_t slots = holds_rows ? std::min(slots_beside_rows, useful_slots) : streaming_slots;
    if (slots < 3) return std::nullopt;
    return FewRowTiling{strips, turns, static_cast<int>(slots), true, holds_rows, partials_offset, rows_offset,
                        static_cast<int>(ring_offset(holds_rows ? steps : slots))};
  }

  double expected_microseconds(const FewRowTiling& form, int blocks, std::int64_t rounds) const {
    double bytes = 0;
    for (const ProductPart& part : kernel_.parts) {
      for (const Product& product : part.products) bytes += weight_bytes(product, stored_, largest_);
    }
    const auto waves = static_cast<double>(divide_up(batches_ * blocks, target_.sm_count));
    const std::int64_t block_weights = rounds * form.strips * strip_columns * depth_;
    const auto block_bytes = static_cast<double>(bytes_of(stored_, block_weights) +
                                                 bytes_of(operand_, (form.holds_rows ? 1 : rounds) * rows_ * depth_));
    const auto fmas = static_cast<double>(operand_ == DType::float32 ? block_weights * rows_ : 0);
    const double on_sm = std::max(block_bytes / sm_bytes_a_microsecond, fmas / sm_fmas_a_microsecond);
    return waves * kernel_latency + std::max(target_.microseconds_to_move(bytes), waves * on_sm) + 0.01 * waves * on_sm;
  }

  const ProductKernel& kernel_;
  const Target& target_;
  SymbolValues largest_;
  const Product& lead_ = kernel_.lead();
  const DType operand_ = lead_.gemm.a.dtype;
  const DType stored_ = lead_.weights.layout.dtype;
  const int rows_ = static_cast<int>(lead_.gemm.rows.value(largest_));
  const std::int64_t batches_ = lead_.gemm.batches.value(largest_);
  const std::int64_t depth_ = lead_.gemm.depth.factor();
};

}  // namespace

std::optional<TilingChoice> tile_few_rows(const ProductKernel& kernel, const Target& target, SymbolValues largest) {
  const FewRowTiler tiler(kernel, target, largest);
  std::optional<ProductTiling> best;
  // Half an SM leaves room for the next kernel to start early. A whole one serves where that is too little.
  for (int blocks_per_sm = 2; blocks_per_sm > 0 && !best; --blocks_per_sm) {
    for (const int strips : {2, 4}) {
      std::optional<ProductTiling> tiling = tiler.tile(strips, knob("NR_TURNS", 1), blocks_per_sm);
      if (!tiling) tiling = tiler.tile(strips, 1, blocks_per_sm);
      if (tiling && knob("NR_STRIPS", strips) != strips) tiling->expected_microseconds *= 4;
      if (tiling && (!best || tiling->expected_microseconds < best->expected_microseconds)) best = tiling;
    }
  }
  return best ? std::optional<TilingChoice>({*best, tiler.microseconds_apart()}) : std::nullopt;
}

std::string describe(const FewRowTiling& tiling) {
  return fmt::format("few_rows strips={} turns={} slots={}{}{}", tiling.strips, tiling.turns, tiling.slots,
                     tiling.refills ? " refills" : "", tiling.holds_rows ? " holds_rows" : "");
}

}  // namespace normrun::cuda
