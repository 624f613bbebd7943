#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cuda/products/tiling.hpp"
#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {
namespace {

/// From the end of one dependent kernel to the first results of the next.
constexpr double kernel_latency = 2;
/// What a cuBLASLt product of few rows takes beyond moving its weights. It overlaps neither of its neighbours, and
/// leaves a residual to the norm after it.
constexpr double library_latency = 7;
/// Without tensor cores, cuBLASLt takes this many times as long for more than a row or two.
constexpr double library_float32_slowdown = 3;
/// The latency of a busy memory. A ring with few slots is bound by it.
constexpr double memory_latency = 1;
/// Outweighs any time, so that narrow weights are never widened in memory where they need not be.
constexpr double widening_penalty = 1e9;
/// What a block takes to add up and finish one tile, as far as its ring does not hide that.
constexpr double tile_latency = 0.2;
/// The float32 FMAs that one SM runs beside their loads from shared memory.
constexpr double sm_fmas_a_microsecond = 60e3;
/// What a kernel loses if the next one cannot start beside it.
constexpr double late_start = 1;

double weight_bytes(const Product& product, DType dtype, SymbolValues sizes) {
  const Gemm& gemm = product.gemm;
  const Size matrices = product.weights.layout.batch_stride != 0 ? gemm.batches : 1;
  return static_cast<double>(bytes_of(dtype, (matrices * gemm.columns * gemm.depth).value(sizes)));
}

class FewRowTiler {
 public:
  FewRowTiler(const ProductKernel& kernel, const Target& target, SymbolValues largest)
      : kernel_(kernel), target_(target), largest_(largest) {}

  /// `share` is how many such blocks fit an SM, and `blocks_per_sm` how many of them this kernel takes.
  std::optional<ProductTiling> tile(int strips, int share, int blocks_per_sm) const {
    std::int64_t tiles = 0;
    for (const ProductPart& part : kernel_.parts)
      tiles += divide_up(part.products[0].gemm.columns.factor(), strips * strip_columns / count_of(part.products));
    const std::int64_t rounds =
        divide_up(tiles, std::max<std::int64_t>(std::int64_t{target_.sm_count} * blocks_per_sm / batches_, 1));
    // All these kernels fill an SM's shared memory, since it would have to drain to change its split with L1.
    const int shared_bytes = target_.shared_bytes_for(share);
    // Two turns in a step halve the barriers.
    std::optional<FewRowTiling> form =
        bytes_of(stored_, depth_) > turn_bytes ? lay_out(strips, 2, rounds, shared_bytes) : std::nullopt;
    if (const auto single = lay_out(strips, 1, rounds, shared_bytes);
        !form || (form->refills && single && !single->refills))
      form = single;
    if (!form) return std::nullopt;
    const auto blocks = static_cast<int>(divide_up(tiles, rounds));
    return ProductTiling{*form, blocks, share, shared_bytes, expected_microseconds(*form, blocks, rounds, share)};
  }

  double microseconds_apart() const {
    double total = kernel_.prologue ? kernel_latency : 0;
    for (const ProductPart& part : kernel_.parts) {
      total += part.epilogue ? kernel_latency : 0;
      for (const Product& product : part.products) {
        if (product.weights.conversion) total += widening_penalty;
        const double moving = target_.microseconds_to_move(weight_bytes(product, stored_, largest_));
        total += library_latency + moving * (operand_ == DType::float32 && rows_ > 2 ? library_float32_slowdown : 1);
      }
    }
    return total;
  }

 private:
  std::optional<FewRowTiling> lay_out(int strips, int turns, std::int64_t rounds, int shared_bytes) const {
    const int step_depth = turns * turn_bytes * 8 / bits_of(stored_);
    const std::int64_t steps = divide_up(depth_, step_depth);
    const int prologue_bytes =
        kernel_.prologue ? SharedLayout(kernel_.prologue->schedule, Workload(kernel_.prologue->region)).total : 0;
    const auto partials_offset = static_cast<int>(round_up(prologue_bytes, 128));
    const int partial_bytes =
        few_row_threads / warp_size * rows_ * partial_pitch_for(strips) * static_cast<int>(sizeof(float));
    const auto rows_offset = static_cast<int>(round_up(partials_offset + partial_bytes, 128));
    const auto ring_offset = [&](std::int64_t row_steps) {
      const int padding = row_padding_for(bits_of(stored_) < bits_of(operand_));
      return round_up(rows_offset + rows_ * (bytes_of(operand_, row_steps * step_depth) + padding), 128);
    };
    const int slot_bytes = strips * strip_columns * ring_pitch_for(turns);
    const std::int64_t slots_beside_rows = (shared_bytes - ring_offset(steps)) / slot_bytes;
    if (slots_beside_rows >= rounds * steps) {
      return FewRowTiling{strips,          turns,       static_cast<int>(rounds * steps),    false, true,
                          partials_offset, rows_offset, static_cast<int>(ring_offset(steps))};
    }
    // More bytes in flight than these only delay the loads that others wait for.
    constexpr int useful_bytes = 64 << 10;
    const std::int64_t useful_slots = useful_bytes / (strips * strip_columns * turns * turn_bytes) + 1;
    const std::int64_t streaming_slots =
        std::min({(shared_bytes - ring_offset(0) - 128) / (slot_bytes + rows_ * bytes_of(operand_, step_depth)),
                  useful_slots, steps + 1});
    const bool holds_rows = kernel_.prologue || slots_beside_rows >= streaming_slots - (rounds > 1 ? 1 : 0);
    const std::int64_t slots = holds_rows ? std::min(slots_beside_rows, useful_slots) : streaming_slots;
    if (slots < 3) return std::nullopt;
    return FewRowTiling{strips,
                        turns,
                        static_cast<int>(slots),
                        true,
                        holds_rows,
                        partials_offset,
                        rows_offset,
                        static_cast<int>(ring_offset(holds_rows ? steps : slots))};
  }

  double expected_microseconds(const FewRowTiling& form, int blocks, std::int64_t rounds, int share) const {
    double bytes = 0;
    for (const ProductPart& part : kernel_.parts) {
      for (const Product& product : part.products) bytes += weight_bytes(product, stored_, largest_);
    }
    const std::int64_t on_sm = divide_up(batches_ * blocks, target_.sm_count);
    const std::int64_t weights = rounds * form.strips * strip_columns * depth_;
    // Weights of shape [in, out] are only as wide as one matrix's part of a tile.
    const std::int64_t width = bytes_of(stored_, form.strips * strip_columns / count_of(kernel_.parts[0].products));
    const int in_flight = (form.slots - (form.refills ? 1 : 0)) * form.strips * strip_columns * form.turns * turn_bytes;
    // Where two blocks fit an SM, one ring is mostly filled while the kernel before runs.
    const std::int64_t early_bytes =
        share > 1 ? std::min<std::int64_t>(in_flight, bytes_of(stored_, weights)) / (2 * on_sm) : 0;
    const std::int64_t lines =
        (bytes_of(stored_, weights) - early_bytes) / (lead_.weights.layout.transposed ? cache_line_bytes : width) +
        bytes_of(operand_, (form.holds_rows ? 1 : rounds) * rows_ * depth_) / cache_line_bytes;
    const std::int64_t fmas = operand_ == DType::float32 ? weights * rows_ : 0;
    const double busy = static_cast<double>(on_sm) * std::max(static_cast<double>(lines) / sm_lines_a_microsecond,
                                                              static_cast<double>(fmas) / sm_fmas_a_microsecond);
    const double waiting =
        form.refills
            ? memory_latency * static_cast<double>(divide_up(on_sm, share) * bytes_of(stored_, weights)) / in_flight
            : 0;
    // Memory serves short pieces of many rows at a fraction of its rate.
    const double slowdown =
        lead_.weights.layout.transposed ? 1 : 1 + cache_line_bytes / std::min(static_cast<double>(width), 64.0);
    return static_cast<double>(divide_up(on_sm, share)) *
               (kernel_latency + tile_latency * static_cast<double>(rounds - 1)) +
           std::max({slowdown * target_.microseconds_to_move(bytes), busy, waiting}) + (share == 1 ? late_start : 0);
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
  for (const auto& [share, blocks_per_sm] : {std::pair{2, 2}, {2, 1}, {1, 1}}) {
    for (const int strips : {2, 4}) {
      const std::optional<ProductTiling> tiling = tiler.tile(strips, share, blocks_per_sm);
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
