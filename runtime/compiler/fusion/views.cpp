#include "compiler/fusion/views.hpp"

#include "base/algorithms.hpp"

namespace normrun {
namespace {

using Axes = std::vector<MemoryLayout>;

/// One layout for each axis of `shape`. Nothing if an axis would end inside a factor that it does not divide.
std::optional<Axes> split_by_axis(MemoryLayout layout, const Shape& shape) {
  Axes axes(shape.size());
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    for (Size needed = shape[axis]; needed != 1;) {
      Size& extent = layout.extents.back();
      Size& stride = layout.strides.back();
      const Size taken = extent.divides(needed) ? extent : needed;
      if (!taken.divides(extent)) return std::nullopt;
      axes[axis].extents.insert(axes[axis].extents.begin(), taken);
      axes[axis].strides.insert(axes[axis].strides.begin(), stride);
      needed = *needed.over(taken);
      extent = *extent.over(taken);
      stride = stride * taken;
      if (extent != 1) continue;
      layout.extents.pop_back();
      layout.strides.pop_back();
    }
  }
  return axes;
}

/// Lets `change(axes, offsets)` edit the address and each guard. It returns whether it could.
template <class Change>
std::optional<Location> changed(Location location, const Shape& shape, Change change) {
  bool fits = true;
  for_each_affine(location, [&](MemoryLayout& layout, Shape& offsets) {
    std::optional<Axes> axes = split_by_axis(layout, shape);
    fits = fits && axes && change(*axes, offsets);
    if (!fits) return;
    MemoryLayout all;
    for (const MemoryLayout& axis : *axes) {
      append_all(all.extents, axis.extents);
      append_all(all.strides, axis.strides);
    }
    layout = layout_of(all.extents, all.strides);
  });
  return fits ? std::optional(std::move(location)) : std::nullopt;
}

/// The sizes before the axis, along it and after it.
Shape around(const Shape& shape, int axis) {
  return {element_count(Shape(shape.begin(), shape.begin() + axis)), shape[axis],
          element_count(Shape(shape.begin() + axis + 1, shape.end()))};
}

bool varies(const MemoryLayout& layout) {
  return std::ranges::any_of(layout.strides, [](const Size& stride) { return stride != 0; });
}

}  // namespace

std::optional<Location> transposed(Location location, const Shape& shape, const std::vector<int>& permutation) {
  return changed(std::move(location), shape, [&](Axes& axes, const Shape& /*offsets*/) {
    axes = map_to_vector(permutation, [&](int axis) { return axes[axis]; });
    return true;
  });
}

std::optional<Location> expanded(Location location, Shape shape, const Shape& to) {
  shape.insert(shape.begin(), to.size() - shape.size(), 1);
  return changed(std::move(location), shape, [&](Axes& axes, const Shape& /*offsets*/) {
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      if (shape[axis] == 1) axes[axis] = {{to[axis]}, {0}};
    }
    return true;
  });
}

std::optional<Location> sliced(Location location, const Shape& shape, int axis, std::int64_t start, const Size& length,
                               std::int64_t step) {
  return changed(std::move(location), around(shape, axis), [&](Axes& axes, Shape& offsets) {
    MemoryLayout& own = axes[1];
    if (own.extents.empty()) own = {{1}, {0}};
    // An axis of several factors can be cut only between the indices of its first.
    const Size unit = element_count(Shape(own.extents.begin() + 1, own.extents.end()));
    if (unit != 1 && (step != 1 || !unit.divides(start) || !unit.divides(length))) return false;
    if (const Size offset = *Size(start).over(unit) * own.strides[0]; offset != 0) offsets.push_back(offset);
    own.extents[0] = *length.over(unit);
    own.strides[0] = own.strides[0] * step;
    return true;
  });
}

std::optional<Location> padded(Location location, const Shape& shape, int axis, std::int64_t before, const Size& length,
                               Guards guards) {
  const Shape sizes = around(shape, axis);
  bool needs_guard = guards == Guards::for_zeros;
  changed(location, sizes, [&](const Axes& axes, const Shape& /*offsets*/) {
    needs_guard = needs_guard || varies(axes[1]);
    return true;
  });
  std::optional<Location> result = sliced(std::move(location), shape, axis, -before, length);
  if (result && needs_guard)
    result->guards.push_back({{shape[axis]}, layout_of({sizes[0], length, sizes[2]}, {0, 1, 0}), {-before}});
  return result;
}

std::optional<Location> looked_up(Location location, const Shape& shape, int axis, const Indices& indices,
                                  Guards guards) {
  const Shape sizes = around(shape, axis);
  std::optional<MemoryLayout> factors;
  std::optional<Location> result = changed(std::move(location), sizes, [&](Axes& axes, const Shape& /*offsets*/) {
    // The address comes first. Only it can follow an index.
    if (factors && varies(axes[1])) return false;
    if (!factors) factors = varies(axes[1]) ? axes[1] : MemoryLayout{{shape[axis]}, {0}};
    axes[1] = {{indices.count}, {0}};
    return true;
  });
  if (!result || (!varies(*factors) && guards == Guards::for_safety)) return result;
  const Location places =
      expanded(indices.location, {1, indices.count, 1}, {sizes[0], indices.count, sizes[2]}).value();
  GuardRule rule{.extent = shape[axis], .table = places.buffer, .index_dtype = indices.dtype, .rivals = indices.rivals};
  for (int factor = count_of(factors->extents) - 1; factor >= 0; --factor) {
    rule.stride = factors->strides[factor];
    rule.period = factor == 0 ? 0 : rule.unit * factors->extents[factor];
    result->guards.push_back({rule, places.strides, places.offsets});
    rule.unit = rule.period;
  }
  return result;
}

bool settle_bounds(Location& location) {
  bool may_hold = true;
  std::erase_if(location.guards, [&](const GuardOf<MemoryLayout>& guard) {
    if (guard.is_lookup()) return false;
    const std::int64_t first = sum_of(guard.offsets, {});
    std::int64_t last = first;
    for (std::size_t factor = 0; factor < guard.strides.extents.size(); ++factor) {
      if (guard.strides.strides[factor] == 0) continue;
      if (!guard.strides.extents[factor].is_static()) return false;
      last += (guard.strides.extents[factor].factor() - 1) * guard.strides.strides[factor].factor();
    }
    may_hold = may_hold && last >= 0 && first < guard.extent.factor();
    return first >= 0 && last < guard.extent.factor();
  });
  return may_hold;
}

std::optional<IndexMap> as_index_map(const DigitAccess& access, const Size& elements) {
  if (!access.guards.empty() || !access.offsets.empty()) return std::nullopt;
  DigitStrides strides = access.strides;
  std::erase_if(strides, [](const auto& strided) { return strided.second == 0; });
  std::ranges::sort(strides, {}, [](const auto& strided) { return strided.second.nominal(); });
  IndexMap index_map;
  for (const auto& [digit, stride] : strides) {
    if (stride != extent_of(index_map)) return std::nullopt;
    index_map.insert(index_map.begin(), digit);
  }
  return extent_of(index_map) == elements ? std::optional(normalized(index_map)) : std::nullopt;
}

}  // namespace normrun
