#include "compiler/region/axes.hpp"

#include "base/algorithms.hpp"

namespace normrun {
namespace {

/// Everything in a region that has an entry for each axis.
struct PerAxis {
  explicit PerAxis(Region& region) : sets{&region.reduced} {
    const auto add = [&](Access& access) {
      for_each_affine(access, [&](Shape& own, const Shape& /*offsets*/) { strides.push_back(&own); });
    };
    for (Term& term : region.terms) {
      sets.insert(sets.end(), {&term.axes, &term.reduced, &term.folded});
      for_each_access(term, add);
    }
    for (Store& store : region.stores) {
      sets.push_back(&store.axes);
      add(store.access);
    }
  }

  std::vector<AxisSet*> sets;
  std::vector<Shape*> strides;
};

AxisSet axes_before(int axis) { return (AxisSet{1} << axis) - 1; }

}  // namespace

void merge_axes(Region& region) {
  const PerAxis all(region);
  for (int inner = count_of(region.extents) - 1; inner > 0; --inner) {
    const int outer = inner - 1;
    const auto in_both_or_neither = [&](const AxisSet* set) { return has_axis(*set, outer) == has_axis(*set, inner); };
    const auto continues = [&](const Shape* strides) {
      return (*strides)[outer] == (*strides)[inner] * region.extents[inner];
    };
    if (!std::ranges::all_of(all.sets, in_both_or_neither) || !std::ranges::all_of(all.strides, continues)) continue;

    region.extents[inner] = region.extents[outer] * region.extents[inner];
    region.extents.erase(region.extents.begin() + outer);
    for (Shape* strides : all.strides) strides->erase(strides->begin() + outer);
    for (AxisSet* set : all.sets) *set = (*set & axes_before(outer)) | (*set >> inner << outer);
  }
}

void add_row_axis(Region& region) {
  const auto spans_row = [&](const Term& term) { return term.kind == Term::Kind::load && term.axes == region.reduced; };
  RowHint strongest = RowHint::parameter;
  for (const Term& term : region.terms) {
    if (spans_row(term)) strongest = std::max(strongest, term.row_hint);
  }
  const PerAxis all(region);
  region.extents.insert(region.extents.begin(), 1);
  for (Shape* strides : all.strides) strides->insert(strides->begin(), 0);
  for (AxisSet* set : all.sets) *set <<= 1;

  constexpr AxisSet row = 1;
  const auto vary = [&](AxisSet& axes, Shape& strides) {
    strides[0] = extent_along(region, axes);
    axes |= row;
  };
  for (Term& term : region.terms) {
    if (spans_row(term) && term.row_hint == strongest) vary(term.axes, term.access.strides);
    if (term.kind == Term::Kind::reduce) term.axes |= row;
    for (const int operand : term.operands) term.axes |= region.terms[operand].axes & row;
  }
  for (Store& store : region.stores) {
    if ((region.terms[store.term].axes & row) != 0) vary(store.axes, store.access.strides);
  }
}

void make_last_axis(Region& region, int axis) {
  const PerAxis all(region);
  const int last = count_of(region.extents) - 1;
  std::swap(region.extents[last], region.extents[axis]);
  for (Shape* strides : all.strides) std::swap((*strides)[last], (*strides)[axis]);
  for (AxisSet* set : all.sets) *set ^= has_axis(*set, last) != has_axis(*set, axis) ? axis_set({axis, last}) : 0;
}

void split_axis(Region& region, int axis, std::int64_t inner) {
  const PerAxis all(region);
  region.extents.insert(region.extents.begin() + axis, region.extents[axis].over(inner).value());
  region.extents[axis + 1] = inner;
  for (Shape* strides : all.strides) strides->insert(strides->begin() + axis, (*strides)[axis] * inner);
  for (AxisSet* set : all.sets) *set = (*set & axes_before(axis + 1)) | (*set >> axis << (axis + 1));
}

void split_at_lines(Region& region, const Size& length) {
  for (int axis = 0; axis < count_of(region.extents); ++axis) {
    const std::optional<Size> inner = length.over(region.stores[0].access.strides[axis]);
    if (inner && *inner != 1 && *inner != region.extents[axis] && inner->divides(region.extents[axis]))
      split_axis(region, axis, inner->factor());
  }
}

std::optional<std::vector<int>> contiguous_order(const Region& region, const Access& access, const Size& elements) {
  const auto is_static = [](const Size& offset) { return offset.is_static(); };
  if (!access.is_affine() || !std::ranges::all_of(access.offsets, is_static) || sum_of(access.offsets, {}) != 0)
    return std::nullopt;
  std::vector<int> order = indices(0, count_of(region.extents));
  const auto first =
      std::stable_partition(order.begin(), order.end(), [&](int axis) { return region.extents[axis] == 1; });
  Size place;
  for (auto end = order.end(); end != first; --end) {
    const auto next = std::find_if(first, end, [&](int axis) { return access.strides[axis] == place; });
    if (next == end) return std::nullopt;
    place = place * region.extents[*next];
    std::iter_swap(next, end - 1);
  }
  return place == elements ? std::optional(order) : std::nullopt;
}

}  // namespace normrun
