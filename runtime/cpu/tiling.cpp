#include "cpu/tiling.hpp"

#include <spdlog/fmt/fmt.h>
#include <bit>

#include "base/algorithms.hpp"
#include "base/text.hpp"

namespace normrun::cpu {
namespace {

// In elements.
/// A tile stays in the second-level cache from pass to pass, and is large enough to hide what starting it costs.
constexpr std::int64_t tile_elements = 32 << 10;
constexpr std::int64_t max_unshared_tile = 256 << 10;
constexpr std::int64_t chunk_elements = 64 << 10;
/// Shorter contiguous runs defeat the hardware prefetcher, and at a wide stride they map to only a few cache sets.
constexpr std::int64_t long_run = 2048;
constexpr std::int64_t max_mapped_columns = 4096;

/// Per-column work, such as merging a partial, is amortized over at least this many lines.
constexpr std::int64_t min_amortized_lines = 64;
constexpr std::int64_t max_parts = 256;

std::int64_t product_over(const Extents& extents, AxisSet axes) {
  std::int64_t product = 1;
  for (int axis = 0; axis < count_of(extents); ++axis) product *= has_axis(axes, axis) ? extents[axis] : 1;
  return product;
}

/// Gives `axes` as much of their extents, innermost first, as `room` allows.
void fill_shape(Extents& shape, const Extents& extents, AxisSet axes, std::int64_t room) {
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    if (!has_axis(axes, axis)) continue;
    shape[axis] = std::clamp<std::int64_t>(room, 1, extents[axis]);
    // Cuts lines at a whole number of groups.
    if (axis + 1 == count_of(shape) && shape[axis] < extents[axis] && shape[axis] > 128)
      shape[axis] -= shape[axis] % 128;
    room = shape[axis] == extents[axis] ? room / extents[axis] : 1;
  }
}

/// A tensor that several tiles would each load as a whole, as RoPE's angles for each head, is better loaded once. So
/// the tile takes a few indices of the axes along which that tensor repeats, and less of the others.
void share_broadcast_loads(Extents& shape, const TileProgram& program, const Extents& extents) {
  constexpr std::int64_t most_repeats = 16;
  const Region& region = program.region;
  for (int index = 0; index < count_of(region.terms); ++index) {
    const AxisSet own = program.axes_of(index);
    const std::int64_t elements = element_count(shape);
    if (region.terms[index].kind != Term::Kind::load || region.is_full(own) || (region.reduced & ~own) != 0 ||
        product_over(shape, own) != elements || (own & ~region.reduced & ~program.swapped) == 0)
      continue;
    const AxisSet repeated = region.all_axes() & ~own;
    const std::int64_t repeats = std::min(product_over(extents, repeated), most_repeats);
    const AxisSet whole = region.reduced | program.swapped;
    fill_shape(shape, extents, repeated, repeats);
    return fill_shape(shape, extents, own & ~whole,
                      std::max(elements / repeats, long_run) / product_over(extents, whole));
  }
}

Extents choose_tile_shape(const TileProgram& program, const Extents& extents) {
  const Region& region = program.region;
  const AxisSet kept = region.all_axes() & ~region.reduced;
  Extents shape = extents;
  if (program.columns == 0) {
    const std::int64_t slab = product_over(extents, region.reduced);
    const bool has_partials = region.partial_count.has_value();
    const std::int64_t slabs_in_a_run = has_axis(region.reduced, 0) ? long_run / extents.back() : has_partials ? 4 : 0;
    fill_shape(shape, extents, kept,
               std::max(tile_elements / slab, std::min(slabs_in_a_run, max_unshared_tile / slab)));
    if (2 * slab <= tile_elements) share_broadcast_loads(shape, program, extents);
    return shape;
  }
  const std::int64_t lines = product_over(extents, region.reduced & ~program.columns);
  std::int64_t width = region.reduced == 0 ? max_mapped_columns : long_run;
  // An outer fold interleaves the results, so its columns stay together.
  if (region.nest.outer_fold == 1)
    fill_shape(shape, extents, kept & program.columns, width / product_over(extents, region.reduced & program.columns));
  width = product_over(shape, program.columns);
  fill_shape(shape, extents, kept & ~program.columns, std::max(tile_elements / width, min_amortized_lines) / lines);
  return shape;
}

void split_into_chunks(Tiling& tiling, const TileProgram& program) {
  const Extents& shape = tiling.shape;
  if (program.region.reduced == 0 || element_count(shape) <= max_unshared_tile) return;
  tiling.chunk_axis = std::ranges::max(indices(0, count_of(shape)), {}, [&](int axis) {
    return has_axis(program.region.reduced & ~program.columns & ~program.swapped, axis) ? shape[axis] : 0;
  });
  const std::int64_t least = std::max(chunk_elements, 4 * min_amortized_lines * product_over(shape, program.columns));
  const auto wanted = static_cast<std::int64_t>(
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(element_count(shape) / least, 2, max_parts)));
  tiling.chunk_length =
      round_up(divide_up(shape[tiling.chunk_axis], wanted), tiling.chunk_axis + 1 == count_of(shape) ? 128 : 1);
  tiling.chunks = divide_up(shape[tiling.chunk_axis], tiling.chunk_length);
}

std::int64_t count_tasks(const Tiling& tiling, const Region& region, const Extents& extents) {
  if (tiling.chunk_axis >= 0) return 1;
  std::int64_t tasks = std::min(element_count(extents) / chunk_elements, max_parts);
  for (const Term& term : region.terms) {
    if (term.kind != Term::Kind::reduce || term.scope != ReductionScope::batch) continue;
    const std::int64_t rows = product_over(extents, term.reduced);
    tasks = std::min(tasks, std::max(rows / (4 * min_amortized_lines), std::min<std::int64_t>(rows / 16, 8)));
  }
  return std::max<std::int64_t>(tasks, 1);
}

void lay_out_scratch(Tiling& tiling, const TileProgram& program) {
  // Pads each block for a group that runs past its end.
  const auto take = [&](std::int64_t bytes) {
    return std::exchange(tiling.scratch_bytes, tiling.scratch_bytes + round_up(bytes, 64) + max_group_bytes + 64);
  };
  const std::int64_t column_bytes = product_over(tiling.shape, program.columns) * 8;
  for (int index = 0; index < count_of(program.region.terms); ++index) {
    Tiling::Scratch& scratch = tiling.terms.emplace_back();
    if (!program.is_materialized[index]) continue;
    scratch.strides.resize(tiling.shape.size());
    scratch.elements = 1;
    for (int axis = count_of(tiling.shape) - 1; axis >= 0; --axis) {
      if (has_axis(program.axes_of(index), axis))
        scratch.strides[axis] = std::exchange(scratch.elements, scratch.elements * tiling.shape[axis]);
    }
    scratch.array = take(scratch.elements * 8);
    const Term& term = program.region.terms[index];
    if (term.kind != Term::Kind::reduce || accumulator_of(program.region, index) != index) continue;
    scratch.accumulates_by_chunk = tiling.chunk_axis >= 0 && has_axis(term.reduced, tiling.chunk_axis);
    scratch.accumulators = take(scratch.elements * (scratch.accumulates_by_chunk ? tiling.chunks : 1) *
                                static_cast<std::int64_t>(sizeof(Accumulator)));
    scratch.column = take(column_bytes);
    scratch.squares = take(column_bytes);
  }
}

}  // namespace

Tiling::Tiling(const TileProgram& program, SymbolValues largest) {
  const Extents extents = evaluate(program.region.extents, largest);
  shape = choose_tile_shape(program, extents);
  split_into_chunks(*this, program);
  tasks = count_tasks(*this, program.region, extents);
  lay_out_scratch(*this, program);
}

std::string Tiling::describe(const TileProgram& program) const {
  std::vector<std::size_t> lengths;
  for (const TileLoop& loop : program.loops) {
    if (program.region.is_full(loop.axes)) lengths.push_back(loop.chain.links.size());
  }
  return fmt::format(
      "tiles of {}{}, microkernels per pass: {}", format_list(shape),
      chunk_axis >= 0 ? fmt::format(", each split into {} chunks", chunks) : fmt::format(" in {} tasks", tasks),
      fmt::join(lengths, " + "));
}

}  // namespace normrun::cpu
