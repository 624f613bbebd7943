#include "cpu/converted_weights.hpp"

#include <bit>
#include <numeric>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/axes.hpp"
#include "cpu/matmul.hpp"

namespace normrun::cpu {
namespace {

/// The width of a panel that stays in a core's L2 cache, or nearly so. It is a multiple of 16.
std::int64_t cached_columns(const Gemm& product) {
  constexpr std::int64_t cached_weights = 128 << 10;
  // A panel of [in, out] weights reads a piece of each line, and pieces of 128 take twice as long.
  const std::int64_t least = product.b.transposed ? 16 : 512;
  return std::max(cached_weights / product.depth.factor() / 16 * 16, least);
}

bool has_fixed_sizes(const Region& region) {
  const auto is_fixed = [](const Shape& sizes) { return std::ranges::all_of(sizes, &Size::is_static); };
  return is_fixed(region.extents) &&
         std::ranges::all_of(region.terms, [&](const Term& term) { return is_fixed(term.access.strides); });
}

/// How far each load moves along `axis`, in bits. Nothing if two loads of one buffer move differently.
std::optional<std::map<int, std::int64_t>> bits_along(const Region& region, int axis) {
  std::map<int, std::int64_t> bits;
  for (const Term& term : region.terms) {
    if (term.kind != Term::Kind::load) continue;
    const std::int64_t own = term.access.strides[axis].factor() * bits_of(term.dtype);
    if (bits.emplace(term.access.buffer, own).first->second != own) return std::nullopt;
  }
  return bits;
}

/// Puts the region's axes in this order, outermost first.
void reorder_axes(Region& region, std::vector<int> order) {
  const int last = count_of(order) - 1;
  for (int place = 0; place < last; ++place) {
    for (const int axis : {order[place], place}) {
      make_last_axis(region, axis);
      for (int& one : order) one = one == axis ? last : one == last ? axis : one;
    }
  }
}

/// Turns the weights as their full-size source lies, so that the region need not transpose it. Returns the outermost
/// axis of the columns, unless the region writes no plain matrix.
std::optional<int> orient_as_source(Region& region, Gemm& product) {
  const Size line = product.b.transposed ? product.depth : product.columns;
  split_at_lines(region, line);
  auto order = contiguous_order(region, region.stores[0].access, product.depth * product.columns);
  if (!order || product.b.leading != line) return std::nullopt;
  const auto is_column = [&](int axis) {
    return line.divides(region.stores[0].access.strides[axis]) == product.b.transposed;
  };
  AxisSet columns = 0;
  for (const int axis : *order) columns |= region.extents[axis] != 1 && is_column(axis) ? AxisSet{1} << axis : 0;
  if (columns == 0 || extent_along(region, columns) != product.columns) return std::nullopt;
  for (const Term& term : region.terms) {
    if (term.kind != Term::Kind::load || !region.is_full(term.axes)) continue;
    const auto is_contiguous = [&](int axis) { return has_axis(columns, axis) && term.access.strides[axis] == 1; };
    product.b.transposed = std::ranges::none_of(*order, is_contiguous);
  }
  std::stable_partition(order->begin(), order->end(),
                        [&](int axis) { return has_axis(columns, axis) == product.b.transposed; });
  reorder_axes(region, *order);
  return product.b.transposed ? 0 : count_of(*order) - std::popcount(columns);
}

std::optional<WeightPanels> cut_into_panels(int stage, Region region, LibraryCall call, SymbolValues largest) {
  Gemm& product = std::get<Gemm>(call.work);
  if (region.stores.size() != 1 || region.reduced != 0 || !is_plain_arithmetic(region) || !has_fixed_sizes(region))
    return std::nullopt;
  const std::optional<int> axis = orient_as_source(region, product);
  if (!axis) return std::nullopt;
  const std::int64_t all_granules = region.extents[*axis].factor();
  const std::int64_t granule = product.columns.factor() / all_granules;
  const std::int64_t granules = divide_up(cached_columns(product), granule);
  const auto bits = bits_along(region, *axis);
  const auto is_whole_bytes = [&](const auto& load) { return load.second * std::gcd(granules, all_granules) % 8 == 0; };
  if (granules >= all_granules || !bits || !std::ranges::all_of(*bits, is_whole_bytes)) return std::nullopt;

  region.extents[*axis] = granules;
  region.nest = {{}, indices(0, count_of(region.extents)), {}};
  Size place;
  for (const int one : reversed(region.nest.loop))
    region.stores[0].access.strides[one] = std::exchange(place, place * region.extents[one]);
  product.columns = granules * granule;
  product.b.leading = product.b.transposed ? product.depth : product.columns;
  if (!has_own_kernels(product, largest)) return std::nullopt;
  return WeightPanels{stage, std::move(region), std::move(call), all_granules * granule, granule, *bits};
}

bool reads_few_rows_of_fixed_weights(const LibraryCall& call, SymbolValues largest) {
  const auto* product = std::get_if<Gemm>(&call.work);
  return product != nullptr && call.reads[0] != call.reads[1] && product->columns.is_static() &&
         product->depth.is_static() && product->depth != 0 && product->rows.value(largest) <= few_rows_limit &&
         (product->batches == 1 || product->b.batch_stride == 0);
}

}  // namespace

std::map<int, WeightPanels> find_weight_panels(const Fusion& fusion, const Program& program, SymbolValues largest) {
  std::vector<std::vector<int>> writers(fusion.buffers.size());
  std::vector<int> readers(fusion.buffers.size());
  for (int stage = 0; stage < count_of(fusion.stages); ++stage) {
    for (const int buffer : writes_of(fusion.stages[stage])) writers[buffer].push_back(stage);
    for (const int buffer : reads_of(fusion.stages[stage])) ++readers[buffer];
  }
  // The region runs later than it would have, when an update may have overwritten its input.
  const auto is_updated = [&](int buffer) {
    const std::optional<int> binding = fusion.buffers[buffer].binding;
    return binding && program.is_updated(*binding);
  };
  std::map<int, WeightPanels> found;
  for (int stage = 0; stage < count_of(fusion.stages); ++stage) {
    const auto* call = std::get_if<LibraryCall>(&fusion.stages[stage]);
    if (call == nullptr || !reads_few_rows_of_fixed_weights(*call, largest)) continue;
    const int weights = call->reads[1];
    if (fusion.buffers[weights].binding || readers[weights] != 1 || writers[weights].size() != 1) continue;
    const Stage& writer = fusion.stages[writers[weights][0]];
    if (!std::holds_alternative<Region>(writer) || std::ranges::any_of(reads_of(writer), is_updated)) continue;
    if (auto panels = cut_into_panels(writers[weights][0], std::get<Region>(writer), *call, largest))
      found.emplace(stage, *std::move(panels));
  }
  return found;
}

TiledPanels::TiledPanels(WeightPanels found, SymbolValues largest, int most_threads)
    : panels(std::move(found)),
      program(panels.conversion, largest),
      tiling(program, largest),
      threads(static_cast<int>(std::min<std::int64_t>(most_threads, panels.columns / panels.width()))),
      panel_bytes(round_up(bytes_of(panels.product().b.dtype, panels.width() * panels.product().depth.factor()), 64)),
      thread_bytes(panel_bytes + round_up(matmul_scratch_bytes(panels.product(), largest, 1), 64)) {}

PanelRunner::PanelRunner(const TiledPanels& tiled) : tiled_(tiled), product_(make_matmul(tiled.panels.product(), 1)) {
  while (count_of(conversions_) < tiled.threads) conversions_.emplace_back(tiled.program, tiled.tiling);
}

void PanelRunner::resize(std::span<std::int64_t> sizes) {
  for (RegionRunner& conversion : conversions_) conversion.resize(sizes);
}

void PanelRunner::run(const Call& call, std::span<Worker> workers, std::byte* scratch,
                      const std::function<std::byte*(int)>& address_of) {
  const WeightPanels& panels = tiled_.panels;
  const std::int64_t width = panels.width();
  const std::int64_t whole_panels = panels.columns / width;
  const int threads = tiled_.threads;
#pragma omp parallel for num_threads(threads) if (threads > 1)
  for (int thread = 0; thread < threads; ++thread) {
    std::byte* const panel = scratch + thread * tiled_.thread_bytes;
    // The last thread also takes the odd columns, in a panel that overlaps its own one before.
    const std::int64_t end = thread + 1 == threads ? panels.columns : whole_panels * (thread + 1) / threads * width;
    for (std::int64_t next = whole_panels * thread / threads * width; next < end; next += width) {
      const std::int64_t column = std::min(next, end - width);
      // A region that is given two workers runs on the first alone.
      conversions_[thread].run(call, workers.subspan(thread, 2), [&](int buffer) {
        if (buffer == panels.call.reads[1]) return panel;
        return address_of(buffer) + panels.granule_bits.at(buffer) * (column / panels.granule) / 8;
      });
      std::byte* const y = address_of(panels.call.write) + bytes_of(panels.product().y.dtype, column);
      product_->run(call.sizes, {address_of(panels.call.reads[0]), panel, nullptr, y, panel + tiled_.panel_bytes},
                    nullptr);
    }
  }
}

}  // namespace normrun::cpu
