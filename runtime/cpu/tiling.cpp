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
constexpr std::int64_t largest_unshared_tile = 256 << 10;
constexpr std::int64_t piece_elements = 64 << 10;
/// Shorter runs of memory do not stream, and at a wide stride they all fall into a few sets of the cache.
constexpr std::int64_t long_run = 2048;
constexpr std::int64_t most_mapped_columns = 4096;

/// Work on each column is spread over at least this many lines, and so is a partial.
constexpr std::int64_t worthwhile_lines = 64;
constexpr std::int64_t most_parts = 256;

std::int64_t product_over(const Extents& extents, AxisSet axes) {
  std::int64_t product = 1;
  for (int axis = 0; axis < count_of(extents); ++axis) product *= has_axis(axes, axis) ? extents[axis] : 1;
  return product;
}

/// Gives `axes` as much of their extents, innermost first, as `room` allows.
void fill_box(Extents& box, const Extents& extents, AxisSet axes, std::int64_t room) {
  for (int axis = count_of(box) - 1; axis >= 0; --axis) {
    if (!has_axis(axes, axis)) continue;
    box[axis] = std::clamp<std::int64_t>(room, 1, extents[axis]);
    // Lines that are cut end with whole groups.
    if (axis + 1 == count_of(box) && box[axis] < extents[axis] && box[axis] > 128) box[axis] -= box[axis] % 128;
    room = box[axis] == extents[axis] ? room / extents[axis] : 1;
  }
}

Extents choose_box(const Recipe& recipe, const Extents& extents) {
  const Region& region = recipe.region;
  const AxisSet kept = region.all_axes() & ~region.reduced;
  Extents box = extents;
  if (recipe.columns == 0) {
    const std::int64_t slab = product_over(extents, region.reduced);
    const bool has_partials = region.partial_count.has_value();
    const std::int64_t slabs_in_a_run = has_axis(region.reduced, 0) ? long_run / extents.back() : has_partials ? 4 : 0;
    fill_box(box, extents, kept,
             std::max(tile_elements / slab, std::min(slabs_in_a_run, largest_unshared_tile / slab)));
    return box;
  }
  const std::int64_t lines = product_over(extents, region.reduced & ~recipe.columns);
  std::int64_t width = region.reduced == 0 ? most_mapped_columns : long_run;
  // An outer fold interleaves the results, so its columns stay together.
  if (region.nest.outer_fold == 1)
    fill_box(box, extents, kept & recipe.columns, width / product_over(extents, region.reduced & recipe.columns));
  width = product_over(box, recipe.columns);
  fill_box(box, extents, kept & ~recipe.columns, std::max(tile_elements / width, worthwhile_lines) / lines);
  return box;
}

void cut_into_pieces(Tiling& tiling, const Recipe& recipe) {
  const Extents& box = tiling.box;
  if (recipe.region.reduced == 0 || element_count(box) <= largest_unshared_tile) return;
  tiling.cut_axis = std::ranges::max(indices(0, count_of(box)), {}, [&](int axis) {
    return has_axis(recipe.region.reduced & ~recipe.columns, axis) ? box[axis] : 0;
  });
  const std::int64_t least = std::max(piece_elements, 4 * worthwhile_lines * product_over(box, recipe.columns));
  const auto wanted = static_cast<std::int64_t>(
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(element_count(box) / least, 2, most_parts)));
  tiling.piece_length =
      round_up(divide_up(box[tiling.cut_axis], wanted), tiling.cut_axis + 1 == count_of(box) ? 128 : 1);
  tiling.pieces = divide_up(box[tiling.cut_axis], tiling.piece_length);
}

std::int64_t count_teams(const Tiling& tiling, const Region& region, const Extents& extents) {
  if (tiling.cut_axis >= 0) return 1;
  std::int64_t teams = std::min(element_count(extents) / piece_elements, most_parts);
  for (const Term& term : region.terms) {
    if (term.kind != Term::Kind::reduce || term.scope != ReductionScope::batch) continue;
    const std::int64_t rows = product_over(extents, term.reduced);
    teams = std::min(teams, std::max(rows / (4 * worthwhile_lines), std::min<std::int64_t>(rows / 16, 8)));
  }
  return std::max<std::int64_t>(teams, 1);
}

void lay_out_scratch(Tiling& tiling, const Recipe& recipe) {
  // The room after each block is for the group that runs over its end.
  const auto take = [&](std::int64_t bytes) {
    return std::exchange(tiling.scratch_bytes, tiling.scratch_bytes + round_up(bytes, 64) + most_group_bytes + 64);
  };
  const std::int64_t column_bytes = product_over(tiling.box, recipe.columns) * 8;
  for (int index = 0; index < count_of(recipe.region.terms); ++index) {
    Tiling::Scratch& scratch = tiling.terms.emplace_back();
    if (!recipe.is_kept[index]) continue;
    scratch.strides.resize(tiling.box.size());
    scratch.elements = 1;
    for (int axis = count_of(tiling.box) - 1; axis >= 0; --axis) {
      if (has_axis(recipe.axes_of(index), axis))
        scratch.strides[axis] = std::exchange(scratch.elements, scratch.elements * tiling.box[axis]);
    }
    scratch.array = take(scratch.elements * 8);
    const Term& term = recipe.region.terms[index];
    if (term.kind != Term::Kind::reduce || accumulator_of(recipe.region, index) != index) continue;
    scratch.totals_by_piece = tiling.cut_axis >= 0 && has_axis(term.reduced, tiling.cut_axis);
    scratch.totals = take(scratch.elements * (scratch.totals_by_piece ? tiling.pieces : 1) *
                          static_cast<std::int64_t>(sizeof(Total)));
    scratch.column = take(column_bytes);
    scratch.squares = take(column_bytes);
  }
}

}  // namespace

Tiling::Tiling(const Recipe& recipe, SymbolValues largest) {
  const Extents extents = evaluate(recipe.region.extents, largest);
  box = choose_box(recipe, extents);
  cut_into_pieces(*this, recipe);
  teams = count_teams(*this, recipe.region, extents);
  lay_out_scratch(*this, recipe);
}

std::string Tiling::describe(const Recipe& recipe) const {
  std::vector<std::size_t> passes;
  for (const Sweep& sweep : recipe.sweeps) {
    if (recipe.region.is_full(sweep.axes)) passes.push_back(sweep.routine.clauses.size());
  }
  return fmt::format(
      "tiles of {}{}, passes of {} loops", format_list(box),
      cut_axis >= 0 ? fmt::format(", each shared in {} pieces", pieces) : fmt::format(" in {} runs", teams),
      fmt::join(passes, " and "));
}

}  // namespace normrun::cpu
