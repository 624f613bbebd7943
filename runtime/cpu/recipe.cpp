#include "cpu/recipe.hpp"

#include <bit>
#include <map>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/axes.hpp"
#include "cpu/assembler.hpp"

namespace normrun::cpu {
namespace {

/// Starting a line costs about as much as this many of its elements.
constexpr std::int64_t short_line = 128;
constexpr std::int64_t longest_widened_line = 1024;
constexpr std::int64_t longest_kept_row = 32 << 10;

/// Whether every tensor either repeats along the axis before `first`, or goes on in memory.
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

/// Takes a few steps of the axis before a short line into it.
void widen_lines(Region& region) {
  LoopNest& nest = region.nest;
  const int rank = count_of(region.extents);
  if (rank < 2 || (region.reduced != 0 && !nest.has_columns())) return;
  const int first = nest.has_columns() ? nest.columns.front() : rank - 1;
  const Size length = extent_along(region, axis_set(indices(first, rank)));
  if (first == 0 || length.nominal() > 2 * short_line || !continues_before(region, first)) return;
  // Of the factors that fit, the one that leaves the least of its last groups empty.
  const auto waste = [&](std::int64_t factor) {
    return static_cast<double>(round_up(length.factor() * factor, 64) + short_line) / static_cast<double>(factor);
  };
  std::int64_t best = 1;
  for (std::int64_t factor = 2; factor * length.factor() <= longest_widened_line; ++factor) {
    if (Size(factor).divides(region.extents[first - 1]) && waste(factor) < waste(best)) best = factor;
  }
  if (best == 1) return;
  split_axis(region, first - 1, best);
  nest.columns = indices(first, rank + 1);
  nest.outer_fold *= static_cast<int>(best);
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
  if (term.kind != Term::Kind::pointwise) return false;
  const auto is_full = [&](int operand) { return region.is_full(region.terms[operand].axes); };
  return is_transcendental(term.function) || std::ranges::count_if(term.operands, is_full) > 1;
}

/// Keeps the full-size terms that one pass computes at some cost and a later one reads, where rows are short enough.
void keep_costly_terms(Recipe& recipe) {
  const Region& region = recipe.region;
  const Size row = extent_along(region, region.reduced);
  if (recipe.columns != 0 || !row.is_static() || row.factor() > longest_kept_row) return;
  std::vector<bool> feeds_reduction(region.terms.size());
  std::vector<bool> is_read_later(region.terms.size());
  for (int index = count_of(region.terms) - 1; index >= 0; --index) {
    const Term& term = region.terms[index];
    const bool reduces = term.kind == Term::Kind::reduce && term.scope != ReductionScope::batch;
    for (const int operand : term.operands) {
      const bool is_same_pass = recipe.levels[operand] == recipe.levels[index];
      if (reduces || (is_same_pass && feeds_reduction[index])) feeds_reduction[operand] = true;
      if (!reduces && !is_same_pass) is_read_later[operand] = true;
    }
  }
  std::vector<bool> is_costly;
  for (int index = 0; index < count_of(region.terms); ++index) {
    const Term& term = region.terms[index];
    is_costly.push_back(region.is_full(term.axes) &&
                        (is_costly_itself(region, term) || std::ranges::any_of(term.operands, [&](int operand) {
                           return is_costly[operand] && !recipe.is_kept[operand];
                         })));
    if (is_costly[index] && feeds_reduction[index] && is_read_later[index]) recipe.is_kept[index] = true;
  }
}

/// What each sweep must give, in the order in which they run.
using Order = std::tuple<int, int, AxisSet>;
using Agenda = std::map<Order, Duties>;

Duties& duties_at(Agenda& agenda, int level, AxisSet axes) { return agenda[{level, std::popcount(axes), axes}]; }

/// Where several columns hold one element, its old value must be read for all of them before it is overwritten.
int level_of(const Recipe& recipe, const Store& store) {
  return recipe.levels[store.term] + (store.in_place && recipe.widened(store.axes) != store.axes ? 1 : 0);
}

void keep_what_crosses_sweeps(Recipe& recipe, Agenda& agenda) {
  const Region& region = recipe.region;
  const auto read = [&](int term, int level, AxisSet axes) {
    const AxisSet own = recipe.axes_of(term);
    if (recipe.is_kept[term] || region.terms[term].kind == Term::Kind::reduce || region.is_full(own) ||
        (own == axes && recipe.levels[term] == level))
      return;
    recipe.is_kept[term] = true;
    duties_at(agenda, recipe.levels[term], own).arrays.push_back(term);
  };
  for (int index = 0; index < count_of(region.terms); ++index) {
    const Term& term = region.terms[index];
    for (const int operand : term.operands)
      read(operand, recipe.levels[index], term.kind == Term::Kind::reduce ? region.all_axes() : recipe.axes_of(index));
  }
  for (const Store& store : region.stores) read(store.term, level_of(recipe, store), recipe.widened(store.axes));
}

Agenda draw_agenda(Recipe& recipe) {
  const Region& region = recipe.region;
  Agenda agenda;
  int last_pass = 0;
  for (int index = 0; index < count_of(region.terms); ++index) {
    const Term& term = region.terms[index];
    if (recipe.is_kept[index] && !term.operands.empty() && term.kind != Term::Kind::reduce)
      duties_at(agenda, recipe.levels[index], region.all_axes()).arrays.push_back(index);
    if (term.kind != Term::Kind::reduce || term.scope == ReductionScope::batch ||
        accumulator_of(recipe.region, index) != index)
      continue;
    last_pass = std::max(last_pass, recipe.levels[index] - 1);
    duties_at(agenda, recipe.levels[index] - 1, region.all_axes()).reductions.push_back(index);
  }
  const auto axes_of = [&](const Store& store) {
    return store.partial_stride != 0 ? region.all_axes() : recipe.widened(store.axes);
  };
  for (const Store& store : region.stores)
    last_pass = std::max(last_pass, region.is_full(axes_of(store)) ? recipe.levels[store.term] : 0);
  for (int index = 0; index < count_of(region.stores); ++index) {
    const Store& store = region.stores[index];
    // Each pass reads full-size inputs again, so only the last may overwrite one.
    const bool waits = store.in_place && region.is_full(axes_of(store));
    duties_at(agenda, waits ? last_pass : level_of(recipe, store), axes_of(store)).stores.push_back(index);
  }
  keep_what_crosses_sweeps(recipe, agenda);
  return agenda;
}

}  // namespace

Recipe::Recipe(Region whole, SymbolValues largest) : region(std::move(whole)) {
  widen_lines(region);
  is_read_once = find_read_once(region, largest);
  columns = axis_set(region.nest.columns);
  for (const Term& term : region.terms) {
    const bool has_totals = term.kind == Term::Kind::reduce && term.scope != ReductionScope::batch;
    int level = 0;
    for (const int operand : term.operands) level = std::max(level, levels[operand]);
    levels.push_back(level + (has_totals ? 1 : 0));
    is_kept.push_back(has_totals || is_given(term));
  }
  keep_costly_terms(*this);
  for (const auto& [order, duties] : draw_agenda(*this)) {
    Sweep sweep{std::get<2>(order), std::get<0>(order)};
    if (sweep.axes != 0)
      sweep.line = (sweep.axes & columns) != 0 ? region.nest.columns
                                               : std::vector{static_cast<int>(std::bit_width(sweep.axes)) - 1};
    assemble(*this, duties, sweep);
    sweeps.push_back(std::move(sweep));
  }
}

}  // namespace normrun::cpu
