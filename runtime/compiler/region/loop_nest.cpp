#include "compiler/region/loop_nest.hpp"

#include <bit>
#include <numeric>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/axes.hpp"

namespace normrun {
namespace {

/// If the innermost reduced axes span fewer bytes than this, looping them as rows wastes most of each cache line.
constexpr std::int64_t short_run_bytes = 128;
/// Elementwise work in columns would leave threads idle on a shorter loop.
constexpr std::int64_t shortest_map_loop = 64;
/// Sums over the batch stay in registers, one for each element of a row.
constexpr std::int64_t max_batch_accumulators = 1 << 19;
/// The number of sections is unbounded, so one section's sums must fit the registers of a single block.
constexpr std::int64_t max_section_accumulators = 1 << 14;

std::vector<int> axes_in(const Region& region, AxisSet set) {
  std::vector<int> axes = indices(0, count_of(region.extents));
  std::erase_if(axes, [&](int axis) { return !has_axis(set, axis); });
  return axes;
}

int widest_element(const Region& region) {
  int widest = 0;
  for (const Term& term : region.terms) {
    if (term.kind == Term::Kind::load && region.is_full(term.axes)) widest = std::max(widest, bytes_of(term.dtype));
    if (term.kind == Term::Kind::pointwise && region.is_full(term.axes) && !term.compares_integers())
      widest = std::max(widest, bytes_of(term.dtype) / 2);
  }
  for (const Store& store : region.stores) {
    if (region.is_full(store.axes) && store.shapes_nest)
      widest = std::max(widest, bytes_of(region.terms[store.term].dtype));
  }
  return std::max(widest, 2);
}

/// The fewest elements of a vector that fill whole bytes of every packed full-size tensor.
int least_vector(const Region& region) {
  int least = 1;
  for (const Term& term : region.terms) {
    if (term.kind == Term::Kind::load && region.is_full(term.axes))
      least = std::max(least, elements_per_byte(term.dtype));
  }
  for (const Store& store : region.stores) {
    if (region.is_full(store.axes)) least = std::max(least, elements_per_byte(region.terms[store.term].dtype));
  }
  return least;
}

int widest_vector_of(const Region& region) {
  return std::max(vector_bytes / widest_element(region), least_vector(region));
}

bool has_swaps(const Region& region) {
  return std::ranges::any_of(region.terms, [](const Term& term) { return term.kind == Term::Kind::swap; });
}

/// Rows can neither fold, nor reduce the `looped` axes alone, as pooling after a groupnorm does.
bool needs_columns(const Region& region, AxisSet looped) {
  return std::ranges::any_of(region.terms, [&](const Term& term) {
    return term.scope == ReductionScope::fold ||
           (term.kind == Term::Kind::reduce && term.reduced == looped && looped != region.reduced);
  });
}

int largest_vector_in(const Size& extent, int vector) {
  return static_cast<int>(std::gcd<std::int64_t>(extent.factor(), vector));
}

/// The first of the consecutive axes before `end` that are all in `set` or, without `inside`, all outside it.
int run_start(AxisSet set, bool inside, int end) {
  while (end > 0 && has_axis(set, end - 1) == inside) --end;
  return end;
}

bool is_short_run(std::int64_t length, int widest_vector) {
  return length * vector_bytes < short_run_bytes * widest_vector;
}

/// Whether some full-size tensor has neighbouring elements along `axis`.
bool is_innermost_anywhere(const Region& region, int axis) {
  const auto is_innermost = [&](const Access& access) {
    return access.is_affine() && region.is_full(axes_of(access)) && access.strides[axis] == 1;
  };
  return std::ranges::any_of(region.stores, is_innermost, &Store::access) ||
         std::ranges::any_of(region.terms,
                             [&](const Term& term) { return term.is_affine_load() && is_innermost(term.access); });
}

void nest_as_rows(Region& region, AxisSet looped, int vector) {
  LoopNest& nest = region.nest;
  nest.batch = axes_in(region, ~looped);
  nest.loop = axes_in(region, looped);
  const Size length = extent_along(region, looped);
  // Long rows may come in any order, so those that share the sectors of a tensor in another layout become neighbours.
  const auto is_outer = [&](int axis) { return !is_innermost_anywhere(region, axis); };
  if (!is_short_run(length.nominal(), vector)) std::stable_partition(nest.batch.begin(), nest.batch.end(), is_outer);
  // A contiguous row may start unaligned and end in a partial vector. Several runs must each hold whole vectors.
  const int run = run_start(looped, true, count_of(region.extents));
  const bool is_one_run = nest.loop.empty() || nest.loop.front() == run;
  const bool is_long = length.nominal() >= std::int64_t{4} * vector;
  nest.vector = is_one_run && is_long ? vector : largest_vector_in(extent_along(region, looped >> run << run), vector);
}

/// Lays vectors across the innermost kept axes, where that coalesces better than laying them along the reduced ones.
bool nest_as_columns(Region& region, AxisSet reduced, int widest_vector) {
  const int rank = count_of(region.extents);
  const int inner_start = run_start(reduced, true, rank);
  const int kept_start = run_start(reduced, false, inner_start);
  const AxisSet looped = reduced & axis_set(indices(0, kept_start));
  const Size inner = extent_along(region, axis_set(indices(inner_start, rank)));
  const Size width = extent_along(region, axis_set(indices(kept_start, rank)));
  if (looped == 0 || !inner.is_static()) return false;

  for (int vector = widest_vector; vector >= 1; vector /= 2) {
    // If the width is no multiple of the vector, a few iterations of the loop become further columns, until it is.
    const int outer_fold = vector / largest_vector_in(width, vector);
    const bool can_fold = width.is_static() && width.factor() * outer_fold <= max_slab_columns &&
                          Size(outer_fold).divides(region.extents[kept_start - 1]);
    if ((outer_fold > 1 && !can_fold) || std::lcm<std::int64_t>(inner.factor(), vector) > max_slab_columns) continue;
    const bool is_short = is_short_run(inner.factor(), widest_vector);
    // Prefer rows, even with vectors of half the size, to making each pixel of a plane a column.
    if (!is_short && !needs_columns(region, looped) && vector <= 2 * largest_vector_in(inner, widest_vector))
      return false;

    LoopNest& nest = region.nest;
    nest = {axes_in(region, ~reduced & axis_set(indices(0, kept_start))),
            axes_in(region, looped),
            indices(kept_start, rank),
            vector,
            outer_fold,
            static_cast<int>(inner.factor())};
    if (outer_fold > 1) {
      split_axis(region, kept_start - 1, outer_fold);
      nest.columns.push_back(rank);
    }
    return true;
  }
  return false;
}

/// For elementwise work. Columns still pay where they let a thread compute per-channel parameters only once.
void nest_as_map(Region& region, int vector) {
  AxisSet parameter_axes = 0;
  int parameters = 0;
  for (const Term& term : region.terms) {
    if (term.kind != Term::Kind::load || term.axes == 0 || region.is_full(term.axes)) continue;
    parameter_axes |= term.axes;
    ++parameters;
  }
  const int last = count_of(region.extents) - 1;
  const bool is_odd = last > 0 && !Size(vector).divides(region.extents[last]);
  const AxisSet repeated = region.all_axes() & ~parameter_axes;
  const bool wants_columns = is_odd || (parameters >= 3 && has_axis(parameter_axes, last));
  if (wants_columns && !has_swaps(region) && extent_along(region, repeated).nominal() >= shortest_map_loop) {
    Region trial = region;
    if (nest_as_columns(trial, repeated, vector) &&
        (trial.nest.vector == vector || region.extents[last].nominal() < 64)) {
      region = std::move(trial);
      return;
    }
  }
  // In one flat loop, a coordinate along the rows would take a division, and their parameters a load, for each vector.
  const bool counts_along_rows = last > 0 && std::ranges::any_of(region.terms, [&](const Term& term) {
                                   return term.kind == Term::Kind::coordinate && term.axes == axis_set({last});
                                 });
  const std::int64_t row = last > 0 ? region.extents[last].nominal() : 0;
  const bool keeps_rows = (is_odd && row >= 64) || (counts_along_rows && row >= 2048);
  nest_as_rows(region, keeps_rows ? axis_set({last}) : region.all_axes(), vector);
}

/// For elementwise work on tensors of two layouts: one is contiguous along the columns, and the other along the loop.
bool nest_as_transpose(Region& region, int vector) {
  const int last = count_of(region.extents) - 1;
  const std::vector<int> loop = indices(0, last);
  if (has_swaps(region) || extent_along(region, axis_set(loop)).nominal() < shortest_map_loop) return false;
  region.nest = {{}, loop, {last}, largest_vector_in(region.extents[last], vector)};
  return true;
}

bool fit_segment(Region& region, const Term& term, SegmentSupport segments) {
  LoopNest& nest = region.nest;
  const Size length = extent_along(region, term.reduced);
  const int start = run_start(term.reduced, true, count_of(region.extents));
  if (term.reduced != axis_set(indices(start, count_of(region.extents))) || (term.reduced & ~region.reduced) != 0)
    return false;
  if (is_moment(term.reduction) || !length.is_static()) return false;
  if (segments == SegmentSupport::any) return true;
  if (!std::has_single_bit(static_cast<std::uint64_t>(length.factor()))) return false;
  if (length.factor() < nest.vector || length.factor() > std::int64_t{warp_size} * nest.vector) return false;
  nest.segment = std::max(nest.segment, static_cast<int>(length.factor()));
  return true;
}

/// A line takes all of the swap's axes, so each reduction along lines must too, and no other swap may need other lines.
bool fits_one_line(const Region& region, const Term& swap, std::int64_t length) {
  const AxisSet line = swapped_axes(region, swap);
  return length <= max_swapped_line && std::ranges::all_of(region.terms, [&](const Term& term) {
           if (term.kind == Term::Kind::swap) return term.reduced == swap.reduced;
           return term.kind != Term::Kind::reduce || term.scope == ReductionScope::batch || (line & ~term.reduced) == 0;
         });
}

/// On a GPU, both elements must lie in one vector, or in the same place of two threads' vectors in one warp.
bool fit_swap(Region& region, const Term& term, SwapSupport swaps) {
  LoopNest& nest = region.nest;
  const Size distance = swap_distance(region, term);
  if (nest.has_columns() || (swapped_axes(region, term) & ~axis_set(nest.loop)) != 0 || !distance.is_static())
    return false;
  const std::int64_t length = 2 * distance.factor();
  if (swaps == SwapSupport::within_lines) return fits_one_line(region, term, length);
  if (!std::has_single_bit(static_cast<std::uint64_t>(length)) || length > std::int64_t{warp_size} * nest.vector)
    return false;
  nest.segment = std::max(nest.segment, static_cast<int>(length));
  return true;
}

bool fit_batch_sums(Region& region) {
  std::vector<AxisSet> reduced;
  for (const Term& term : region.terms) {
    if (term.kind == Term::Kind::reduce && term.scope == ReductionScope::batch) reduced.push_back(term.reduced);
  }
  if (reduced.empty()) return true;
  LoopNest& nest = region.nest;
  const Size length = extent_along(region, region.reduced);
  if (nest.has_columns() || !length.is_static() || length.factor() * count_of(reduced) > max_batch_accumulators)
    return false;
  if (std::ranges::count(reduced, reduced[0]) != count_of(reduced) || (reduced[0] & region.reduced) != 0) return false;
  const auto rows = std::stable_partition(nest.batch.begin(), nest.batch.end(),
                                          [&](int axis) { return !has_axis(reduced[0], axis); });
  nest.section_axes = static_cast<int>(rows - nest.batch.begin());
  return nest.section_axes == 0 || length.factor() * count_of(reduced) <= max_section_accumulators;
}

bool assign_scopes(Region& region, const Capabilities& capabilities) {
  const AxisSet inner_fold =
      region.reduced & ~axis_set(indices(0, run_start(region.reduced, true, count_of(region.extents))));
  for (Term& term : region.terms) {
    // A fold's operand must be loop-invariant.
    if (term.scope == ReductionScope::fold &&
        (!region.nest.has_columns() || (region.terms[term.operands[0]].axes & region.reduced & ~inner_fold) != 0 ||
         term.reduced != region.reduced || term.folded != inner_fold))
      return false;
    if (term.kind == Term::Kind::swap && !fit_swap(region, term, capabilities.swaps)) return false;
    if (term.kind != Term::Kind::reduce || term.scope == ReductionScope::batch || term.reduced == region.reduced)
      continue;
    term.scope = region.nest.has_columns() ? ReductionScope::column : ReductionScope::segment;
    if (term.scope == ReductionScope::column ? term.reduced != (region.reduced & ~inner_fold)
                                             : !fit_segment(region, term, capabilities.segments))
      return false;
  }
  return fit_batch_sums(region);
}

bool is_transposed(const Region& region, const Access& access, const Capabilities& capabilities) {
  const int last = count_of(region.extents) - 1;
  const int run = capabilities.transposed_vector;
  return run > 1 && last >= 1 && access.is_affine() && region.is_full(axes_of(access)) &&
         access.strides[last - 1] == 1 && Size(run).divides(region.extents[last - 1]) &&
         largest_vector_in(region.extents[last], widest_vector_of(region)) >= std::max(run, least_vector(region));
}

}  // namespace

bool has_transposed_load(const Region& region, const Capabilities& capabilities) {
  return std::ranges::any_of(region.terms, [&](const Term& term) {
    return term.is_affine_load() && is_transposed(region, term.access, capabilities);
  });
}

bool has_transposed_store(const Region& region, const Capabilities& capabilities) {
  return std::ranges::any_of(region.stores, [&](const Store& store) {
    return store.shapes_nest && is_transposed(region, store.access, capabilities);
  });
}

std::optional<Region> with_loop_nest(Region region, const Capabilities& capabilities) {
  merge_axes(region);
  if (region.batch_invariant && region.is_full(region.reduced)) add_row_axis(region);
  const int vector = widest_vector_of(region);
  if (region.reduced == 0) {
    const bool has_two_layouts =
        has_transposed_load(region, capabilities) || has_transposed_store(region, capabilities);
    if (!has_two_layouts || !nest_as_transpose(region, vector)) nest_as_map(region, vector);
  } else if (!nest_as_columns(region, region.reduced, vector)) {
    nest_as_rows(region, region.reduced, vector);
  }
  return assign_scopes(region, capabilities) ? std::optional(std::move(region)) : std::nullopt;
}

}  // namespace normrun
