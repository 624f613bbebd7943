#include <spdlog/fmt/fmt.h>

#include <cmath>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cuda/products/tiling.hpp"
#include "cuda/schedule/cost/cost_model.hpp"

namespace normrun::cuda {
namespace {

/// What one SM sustains: the multiplications of its tensor cores, and the instructions of an epilogue.
constexpr double sm_multiplications_a_microsecond = 3.1e6;
constexpr double sm_instructions_a_microsecond = 130e3;
/// The start and end of a tile cost as much as this much more depth, in our kernel and in cuBLASLt's.
constexpr int own_extra_depth = 25;
constexpr int library_extra_depth = 100;
/// The start of a kernel of ours, and of cuBLASLt's, which does not overlap the kernel before.
constexpr double kernel_start = 2;
constexpr double library_start = 5;
/// An epilogue of more instructions for each element would not fit the instruction cache if it were unrolled.
constexpr double longest_unrolled = 12;
/// A good kernel takes this much longer than its bytes would at the memory's peak.
constexpr double memory_slowdown = 1.15;

class ManyRowTiler {
 public:
  ManyRowTiler(const ProductKernel& kernel, const std::vector<Buffer>& buffers, const Target& target,
               SymbolValues largest)
      : kernel_(kernel), buffers_(buffers), target_(target), largest_(largest) {}

  std::optional<ProductTiling> tile(int tile_columns, int cluster) const {
    const bool is_along_depth = lead_.weights.layout.transposed;
    const int width = tile_columns / matrices_;
    const int stage_bytes = 2 * (tile_rows + tile_columns) * stage_depth;
    const int stages = std::min((target_.shared_bytes_for(1) - stage_overhead_bytes) / stage_bytes, 8);
    const std::int64_t column_tiles = divide_up(columns_, width);
    const std::int64_t tiles = divide_up(rows_, std::int64_t{tile_rows} * cluster) * column_tiles;
    std::int64_t clusters = std::min<std::int64_t>((target_.sm_count - target_.spared_sms) / cluster, tiles);
    if (part_.reduces()) clusters = clusters / column_tiles * column_tiles;
    if (stages < 2 || tile_columns > widest_tile() || clusters == 0 || cluster > target_.largest_cluster() ||
        (!is_along_depth && width % stage_depth != 0))
      return std::nullopt;
    const auto blocks = static_cast<int>(clusters * cluster);
    const ManyRowTiling form{tile_columns,
                             stages,
                             cluster,
                             is_along_depth && columns_ % 32 == 0,
                             part_.instructions < longest_unrolled,
                             part_.reduces() ? blocks / static_cast<int>(column_tiles) * consumer_warps : 0};
    return ProductTiling{form, blocks, 1, stages * stage_bytes + stage_overhead_bytes,
                         expected_microseconds(form, blocks, divide_up(tiles, clusters))};
  }

  double microseconds_apart() const {
    const auto multiplications = static_cast<double>(rows_ * columns_ * (depth_ + library_extra_depth));
    double total = 0;
    for (const Product& product : part_.products) {
      total += library_start + std::max(multiplications / sm_multiplications_a_microsecond / target_.sm_count,
                                        moving(row_bytes() + weight_bytes() + result_bytes(product)));
    }
    total += part_.microseconds_apart;
    // A mere copy of the result, as into an image's layout, is no work that a host would have.
    for (const Store& store : part_.epilogue ? part_.epilogue->stores : std::vector<Store>()) {
      const Term& term = part_.epilogue->terms[store.term];
      total -= term.kind == Term::Kind::load && term.access.buffer == lead_.result ? moving(result_bytes(lead_)) : 0;
    }
    if (lead_.a.conversion) total += kernel_start + moving(2 * row_bytes());
    return total;
  }

 private:
  /// The wider a tile, the fewer registers its sums leave for the epilogue's loads and arithmetic.
  int widest_tile() const {
    const bool is_light =
        part_.loaded_bytes <= 2 && part_.instructions < 6 * matrices_ && !part_.reduces() && !lead_.a.conversion;
    return is_light ? 192 : part_.loaded_bytes <= 12 ? 128 : 64;
  }

  /// What merging a warp's totals after each tile adds for one element. Moments take a chain of slow steps.
  double merging_instructions(const ManyRowTiling& form) const {
    if (!part_.reduces()) return 0;
    const bool has_moments = std::ranges::any_of(part_.epilogue->terms, [](const Term& term) {
      return term.kind == Term::Kind::reduce && is_moment(term.reduction);
    });
    return !has_moments ? 4 : form.tile_columns > 64 ? 18 : 10;
  }

  double moving(std::int64_t bytes) const {
    return memory_slowdown * target_.microseconds_to_move(static_cast<double>(bytes));
  }
  std::int64_t row_bytes() const { return 2 * rows_ * depth_; }
  std::int64_t weight_bytes() const { return 2 * columns_ * depth_; }
  std::int64_t result_bytes(const Product& product) const {
    return bytes_of(product.gemm.y.dtype, rows_ * columns_) * (product.gemm.c ? 2 : 1);
  }

  double expected_microseconds(const ManyRowTiling& form, int blocks, std::int64_t rounds) const {
    std::int64_t bytes = row_bytes() + (part_.epilogue ? bytes_moved(*part_.epilogue, buffers_, largest_) : 0);
    for (const Product& product : part_.products) {
      const std::int64_t own = bytes_of(product.gemm.y.dtype, rows_ * columns_);
      bytes += weight_bytes() + result_bytes(product) - (part_.epilogue ? own : 0) -
               (contains(kernel_.on_chip, product.result) ? own : 0);
    }
    const auto padded_depth = static_cast<double>(round_up(depth_, stage_depth));
    // A narrower tile reads more from shared memory for each multiplication, and a lone block more from L2.
    const double slowdown = (form.tile_columns == 64    ? 1.5
                             : form.tile_columns == 128 ? 1.03
                                                        : 1.0) *
                            (form.cluster == 1 ? 1.02 : 1.0);
    const double products =
        slowdown * tile_rows * form.tile_columns * (padded_depth + own_extra_depth) / sm_multiplications_a_microsecond;
    const double prologue = lead_.a.conversion ? 2 * lead_.a.conversion->instructions * tile_rows * padded_depth /
                                                     sm_instructions_a_microsecond
                                               : 0;
    const double per_element = (part_.instructions + merging_instructions(form)) / matrices_ + (form.permutes ? 3 : 7);
    const double epilogue = per_element * tile_rows * form.tile_columns / sm_instructions_a_microsecond;
    // The epilogue's warps access half a cache line of each row at a time.
    const double epilogue_lines =
        static_cast<double>(bytes - row_bytes() - matrices_ * weight_bytes()) / (cache_line_bytes / 2.0);
    const double on_sm =
        std::max(static_cast<double>(rounds) * soft_maximum(std::array{products, std::max(prologue, epilogue)}),
                 epilogue_lines / sm_lines_a_microsecond / blocks);
    // Nothing overlaps the first tile's products or the last one's epilogue.
    return kernel_start * (part_.reduces() ? 3 : 1) + std::min(products, epilogue) +
           soft_maximum(std::array{on_sm, moving(bytes)});
  }

  const ProductKernel& kernel_;
  const std::vector<Buffer>& buffers_;
  const Target& target_;
  SymbolValues largest_;
  const ProductPart& part_ = kernel_.parts.front();
  const Product& lead_ = kernel_.lead();
  const int matrices_ = count_of(part_.products);
  const std::int64_t rows_ = lead_.gemm.rows.value(largest_);
  const std::int64_t columns_ = lead_.gemm.columns.factor();
  const std::int64_t depth_ = lead_.gemm.depth.factor();
};

}  // namespace

std::optional<TilingChoice> tile_many_rows(const ProductKernel& kernel, const std::vector<Buffer>& buffers,
                                           const Target& target, SymbolValues largest) {
  const ManyRowTiler tiler(kernel, buffers, target, largest);
  std::optional<ProductTiling> best;
  for (const int tile_columns : {64, 128, 192}) {
    for (const int cluster : {1, 2}) {
      const std::optional<ProductTiling> tiling = tiler.tile(tile_columns, cluster);
      if (tiling && (!best || tiling->expected_microseconds < best->expected_microseconds)) best = tiling;
    }
  }
  return best ? std::optional<TilingChoice>({*best, tiler.microseconds_apart()}) : std::nullopt;
}

std::string describe(const ManyRowTiling& tiling) {
  return fmt::format("many_rows tile_columns={} stages={} cluster={}{}", tiling.tile_columns, tiling.stages,
                     tiling.cluster, tiling.permutes ? " permutes" : "");
}

}  // namespace normrun::cuda
