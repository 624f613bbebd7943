#include "cpu/tile_program.hpp"

#include <bit>
#include <map>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/axes.hpp"
#include "cpu/emitter.hpp"

namespace normrun::cpu {
namespace {

/// Starting a line costs about as much as this many of its elements.
constexpr std::int64_t short_line = 128;
constexpr std::int64_t min_plane_line = 16;
constexpr std::int64_t max_widened_line = 1024;
constexpr std::int64_t max_materialized_row = 32 << 10;

/// Whether every tensor is either broadcast along the axis before `first`, or contiguous across it.
bool continues_before(const Region& region, int first) {
  const auto continues = [&](const Access& access, AxisSet axes) {
    const Size& stride = access.strides[first - 1];
    return stride == 0 || (region.is_full(axes) && stride == access.strides[first] * region.extents[first]);
  };
  return std::ranges::all_of(
             region.terms,
             [&](const Term& term) { return term.kind != Term::Kind::load || continues(term.access, term.axes); }) &&
         std::ranges::all_of(region.stores, [&](const Store& store) { return continues(store.access, store.axes); });
}

/// Lengthens short lines by folding a factor of the next outer axis into them: [4096, 24] may run as [256, 16 * 24].
void widen_lines(Region& region) {
  LoopNest& nest = region.nest;
  const int rank = count_of(region.extents);
  if (rank < 2 || (region.reduced != 0 && !nest.has_columns())) return;
  const int first = nest.has_columns() ? nest.columns.front() : rank - 1;
  const Size length = extent_along(region, axis_set(indices(first, rank)));
  if (first == 0 || length.nominal() > 2 * short_line || !continues_before(region, first)) return;
  // Picks the factor with the least padding and start-up cost for each original line. A line that ends inside a cache
  // line also costs a copy, to align its stores.
  const auto waste = [&](std::int64_t factor) {
    const std::int64_t widened = length.factor() * factor;
    const std::int64_t copy = widened % 32 != 0 ? widened / 2 : 0;
    return static_cast<double>(round_up(widened, 32) + copy + short_line) / static_cast<double>(factor);
  };
  std::int64_t best = 1;
  for (std::int64_t factor = 2; factor * length.factor() <= max_widened_line; ++factor) {
    if (Size(factor).divides(region.extents[first - 1]) && waste(factor) < waste(best)) best = factor;
  }
  if (best == 1) return;
  split_axis(region, first - 1, best);
  nest.columns = indices(first, rank + 1);
  nest.outer_fold *= static_cast<int>(best);
}

/// Small planes come with a column for each pixel. If a plane has more pixels than there are lines, as in a small
/// batch, a line for each plane costs less than the accumulators of so many columns.
void prefer_planes_as_lines(Region& region) {
  LoopNest& nest = region.nest;
  const auto needs_columns = [](const Term& term) { return term.scope != ReductionScope::slab; };
  if (region.reduced == 0 || nest.outer_fold != 1 || std::ranges::any_of(region.terms, needs_columns)) return;
  const Size lines = extent_along(region, region.reduced & ~axis_set(nest.columns));
  if (nest.inner_fold < min_plane_line || lines.nominal() >= nest.inner_fold) return;
  nest.columns.clear();
  nest.inner_fold = 1;
}

/// Lines of single pairs, as in upsampling, cost far more than strided ones along the axis before.
void avoid_lines_of_pairs(Region& region) {
  const int last = count_of(region.extents) - 1;
  if (last < 1 || region.nest.has_columns() || region.packs || region.extents[last] != 2 ||
      region.extents[last - 1].nominal() < 8)
    return;
  const auto splits_pairs = [&](const Term& term) {
    const Shape& strides = term.access.strides;
    const bool repeats =
        term.kind == Term::Kind::load && region.reduced == 0 && strides[last] == 0 && strides[last - 1] != 0;
    return repeats || !term.access.is_affine();
  };
  if (std::ranges::none_of(region.terms, splits_pairs)) return;
  // A reduction runs along lines, so each must take both axes. One over the batch takes neither, and keeps its lines.
  const auto takes_both = [&](const Term& term) {
    return term.kind != Term::Kind::reduce || term.scope == ReductionScope::batch || (term.reduced >> (last - 1)) == 3;
  };
  if (std::ranges::all_of(region.terms, takes_both)) make_last_axis(region, last - 1);
}

/// A region that only stores constants, such as a blocked layout's padding, has no load that prefers an order.
void fill_along_the_longest_axis(Region& region) {
  const auto is_constant = [](const Term& term) { return term.kind == Term::Kind::constant; };
  if (region.extents.empty() || region.extents.back().nominal() >= min_plane_line || region.packs ||
      !std::ranges::all_of(region.terms, is_constant))
    return;
  region.nest = {{}, indices(0, count_of(region.extents)), {}};
  make_last_axis(region, std::ranges::max(indices(0, count_of(region.extents)), {},
                                          [&](int axis) { return region.extents[axis].nominal(); }));
}

/// A swap within pairs takes the axis before them into its lines too, if all sums and stores treat both axes alike.
AxisSet joined_for_swaps(const Region& region, AxisSet swapped) {
  const AxisSet both = swapped | swapped >> 1;
  const auto takes_both_or_neither = [&](AxisSet axes) { return (axes & both) == 0 || (axes & both) == both; };
  const auto is_even = [&](const Term& term) {
    return term.kind != Term::Kind::reduce || takes_both_or_neither(term.reduced);
  };
  const bool joins = std::has_single_bit(swapped) && std::ranges::all_of(region.terms, is_even) &&
                     std::ranges::all_of(region.stores, takes_both_or_neither, &Store::axes);
  return joins ? both : swapped;
}

std::vector<bool> find_read_once(const Region& region, SymbolValues largest) {
  auto once = map_to_vector(region.terms, [&](const Term& term) {
    return term.kind == Term::Kind::load && region.reduced != 0 && term.axes == region.reduced &&
           !region.nest.has_columns() && extent_along(region, region.all_axes() & ~term.axes).value(largest) == 1;
  });
  for (const Term& term : region.terms) {
    for (const int operand : term.operands) once[operand] = once[operand] && region.is_full(term.axes);
  }
  for (const Store& store : region.stores) once[store.term] = false;
  return once;
}

/// Computing it again would take longer than reading it from the cache.
bool is_costly_itself(const Region& region, const Term& term) {
  if (term.kind == Term::Kind::cast) return bytes_of(term.dtype) < 4;
  if (term.kind != Term::Kind::pointwise) return term.kind == Term::Kind::random;
  const auto is_full = [&](int operand) { return region.is_full(region.terms[operand].axes); };
  return is_transcendental(term.function) || std::ranges::count_if(term.operands, is_full) > 1;
}

/// Materializes the costly full-size terms that one pass computes and a later one reads, if a row fits in the cache.
void materialize_costly_terms(TileProgram& program) {
  const Region& region = program.region;
  const Size row = extent_along(region, region.reduced);
  if (program.columns != 0 || !row.is_static() || row.factor() > max_materialized_row) return;
  std::vector<bool> feeds_reduction(region.terms.size());
  std::vector<bool> is_read_later(region.terms.size());
  for (int index = count_of(region.terms) - 1; index >= 0; --index) {
    const Term& term = region.terms[index];
    const bool reduces = term.kind == Term::Kind::reduce && term.scope != ReductionScope::batch;
    for (const int operand : term.operands) {
      const bool is_same_pass = program.passes[operand] == program.passes[index];
      if (reduces || (is_same_pass && feeds_reduction[index])) feeds_reduction[operand] = true;
      if (!reduces && !is_same_pass) is_read_later[operand] = true;
    }
  }
  std::vector<bool> is_costly;
  for (int index = 0; index < count_of(region.terms); ++index) {
    const Term& term = region.terms[index];
    is_costly.push_back(region.is_full(term.axes) &&
                        (is_costly_itself(region, term) || std::ranges::any_of(term.operands, [&](int operand) {
                           return is_costly[operand] && !program.is_materialized[operand];
                         })));
    if (is_costly[index] && feeds_reduction[index] && is_read_later[index]) program.is_materialized[index] = true;
  }
}

/// Loops run by pass, and within a pass those with fewer axes first: (pass, number of axes, axes).
using Order = std::tuple<int, int, AxisSet>;
using OutputsByLoop = std::map<Order, LoopOutputs>;

LoopOutputs& outputs_at(OutputsByLoop& by_loop, int pass, AxisSet axes) {
  return by_loop[{pass, std::popcount(axes), axes}];
}

/// An in-place store that is broadcast over columns waits a pass, so that every column reads the old value first.
int pass_of(const TileProgram& program, const Store& store) {
  return program.passes[store.term] + (store.in_place && program.widened(store.axes) != store.axes ? 1 : 0);
}

void materialize_across_loops(TileProgram& program, OutputsByLoop& by_loop) {
  const Region& region = program.region;
  const auto materialize = [&](int term) {
    if (program.is_materialized[term] || region.terms[term].kind == Term::Kind::reduce) return;
    program.is_materialized[term] = true;
    outputs_at(by_loop, program.passes[term], program.axes_of(term)).arrays.push_back(term);
  };
  const auto read = [&](int term, int pass, AxisSet axes) {
    const AxisSet own = program.axes_of(term);
    if (!region.is_full(own) && (own != axes || program.passes[term] != pass)) materialize(term);
  };
  for (int index = 0; index < count_of(region.terms); ++index) {
    const Term& term = region.terms[index];
    if (term.kind == Term::Kind::random) std::ranges::for_each(term.operands, materialize);
    for (const int operand : term.operands)
      read(operand, program.passes[index],
           term.kind == Term::Kind::reduce ? region.all_axes() : program.axes_of(index));
  }
  for (const Store& store : region.stores) read(store.term, pass_of(program, store), program.widened(store.axes));
}

OutputsByLoop assign_outputs(TileProgram& program) {
  const Region& region = program.region;
  OutputsByLoop by_loop;
  int last_pass = 0;
  for (int index = 0; index < count_of(region.terms); ++index) {
    const Term& term = region.terms[index];
    if (program.is_materialized[index] && !term.operands.empty() && term.kind != Term::Kind::reduce)
      outputs_at(by_loop, program.passes[index], region.all_axes()).arrays.push_back(index);
    if (term.kind != Term::Kind::reduce || term.scope == ReductionScope::batch ||
        accumulator_of(program.region, index) != index)
      continue;
    last_pass = std::max(last_pass, program.passes[index] - 1);
    outputs_at(by_loop, program.passes[index] - 1, region.all_axes()).reductions.push_back(index);
  }
  const auto axes_of = [&](const Store& store) {
    return store.partial_stride != 0 ? region.all_axes() : program.widened(store.axes);
  };
  for (const Store& store : region.stores)
    last_pass = std::max(last_pass, region.is_full(axes_of(store)) ? program.passes[store.term] : 0);
  for (int index = 0; index < count_of(region.stores); ++index) {
    const Store& store = region.stores[index];
    // Each pass reads full-size inputs again, so only the last may overwrite one.
    const bool waits = store.in_place && region.is_full(axes_of(store));
    outputs_at(by_loop, waits ? last_pass : pass_of(program, store), axes_of(store)).stores.push_back(index);
  }
  materialize_across_loops(program, by_loop);
  return by_loop;
}

}  // namespace

TileProgram::TileProgram(Region whole, SymbolValues largest) : region(std::move(whole)) {
  if (const auto swap = std::ranges::find(region.terms, Term::Kind::swap, &Term::kind); swap != region.terms.end()) {
    swapped = swapped_axes(region, *swap);
  } else {
    prefer_planes_as_lines(region);
    widen_lines(region);
    avoid_lines_of_pairs(region);
    fill_along_the_longest_axis(region);
  }
  is_read_once = find_read_once(region, largest);
  columns = axis_set(region.nest.columns);
  joined = swapped != 0 ? joined_for_swaps(region, swapped) : columns;
  for (const Term& term : region.terms) {
    const bool accumulates = term.kind == Term::Kind::reduce && term.scope != ReductionScope::batch;
    int pass = 0;
    for (const int operand : term.operands) pass = std::max(pass, passes[operand]);
    // A random term's operands must be in their arrays before its loop starts.
    passes.push_back(pass + (accumulates || (term.kind == Term::Kind::random && term.axes == 0) ? 1 : 0));
    is_materialized.push_back(accumulates || is_known_scalar(term));
  }
  materialize_costly_terms(*this);
  for (const auto& [order, outputs] : assign_outputs(*this)) {
    TileLoop loop{std::get<2>(order), std::get<0>(order)};
    const int end = static_cast<int>(std::bit_width(loop.axes));
    if (end != 0) loop.line = indices((loop.axes & joined) != 0 ? std::countr_zero(joined) : end - 1, end);
    emit_loop(*this, outputs, loop);
    loops.push_back(std::move(loop));
  }
}

}  // namespace normrun::cpu
