#include "compiler/fusion/index_map.hpp"

#include "base/algorithms.hpp"

namespace normrun {
namespace {

/// Orders digits of one region, whose places divide each other.
bool more_significant(const Digit& left, const Digit& right) {
  return std::pair(left.place.nominal(), left.place) > std::pair(right.place.nominal(), right.place);
}

}  // namespace

IndexMap normalized(const IndexMap& index_map) {
  IndexMap result;
  for (const Digit& digit : index_map) {
    if (digit.extent == 1) continue;
    if (!result.empty() && result.back().place == digit.end()) {
      result.back() = {digit.place, result.back().extent * digit.extent};
    } else {
      result.push_back(digit);
    }
  }
  return result;
}

IndexMap as_set(IndexMap index_map) {
  std::ranges::sort(index_map, more_significant);
  return normalized(index_map);
}

IndexMap whole(const Size& elements) { return normalized({{1, elements}}); }

Size extent_of(const IndexMap& index_map) {
  return element_count(map_to_vector(index_map, [](const Digit& digit) { return digit.extent; }));
}

bool covers(const IndexMap& set, const Digit& digit) {
  return std::ranges::any_of(
      set, [&](const Digit& outer) { return outer.place.divides(digit.place) && digit.end().divides(outer.end()); });
}

IndexMap without(const IndexMap& index_map, const IndexMap& removed) {
  IndexMap rest = index_map;
  for (const Digit& gap : removed) {
    IndexMap pieces;
    for (const Digit& digit : rest) {
      if (digit.end().divides(gap.place) || gap.end().divides(digit.place)) {
        pieces.push_back(digit);
        continue;
      }
      if (const auto above = digit.end().over(gap.end())) pieces.push_back({gap.end(), *above});
      if (const auto below = gap.place.over(digit.place)) pieces.push_back({digit.place, *below});
    }
    rest = normalized(pieces);
  }
  return rest;
}

std::optional<std::vector<IndexMap>> split(IndexMap index_map, const Shape& shape) {
  std::vector<IndexMap> parts(shape.size());
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    for (Size needed = shape[axis]; needed != 1;) {
      if (index_map.empty()) return std::nullopt;
      Digit taken = index_map.back();
      if (taken.extent.divides(needed)) {
        index_map.pop_back();
      } else if (const auto left = taken.extent.over(needed)) {
        taken.extent = needed;
        index_map.back() = {taken.end(), *left};
      } else {
        return std::nullopt;
      }
      needed = needed.over(taken.extent).value();
      parts[axis].insert(parts[axis].begin(), taken);
    }
  }
  return parts;
}

IndexMap joined(const std::vector<IndexMap>& parts, const std::vector<int>& axes) {
  IndexMap result;
  for (const int axis : axes) append_all(result, parts[axis]);
  return normalized(result);
}

std::optional<IndexMap> align(const IndexMap& in_first, const IndexMap& in_second) {
  const auto parts = split(in_first, map_to_vector(in_second, [](const Digit& digit) { return digit.extent; }));
  if (!parts) return std::nullopt;
  std::vector<int> order = indices(0, count_of(in_second));
  std::ranges::sort(order, more_significant, [&](int index) { return in_second[index]; });
  return joined(*parts, order);
}

MemoryLayout layout_of(const Shape& extents, const Shape& strides) {
  MemoryLayout layout;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 1) continue;
    if (!layout.extents.empty() && layout.strides.back() == strides[axis] * extents[axis]) {
      layout.extents.back() = layout.extents.back() * extents[axis];
      layout.strides.back() = strides[axis];
    } else {
      layout.extents.push_back(extents[axis]);
      layout.strides.push_back(strides[axis]);
    }
  }
  return layout;
}

std::optional<DigitStrides> strides_under(const IndexMap& index_map, const MemoryLayout& layout) {
  const auto parts = split(index_map, layout.extents);
  if (!parts) return std::nullopt;
  DigitStrides result;
  for (std::size_t part = 0; part < parts->size(); ++part) {
    Size stride = layout.strides[part];
    for (auto digit = (*parts)[part].rbegin(); digit != (*parts)[part].rend(); ++digit) {
      result.emplace_back(*digit, stride);
      stride = stride * digit->extent;
    }
  }
  return result;
}

std::optional<DigitAccess> access_under(const IndexMap& index_map, const Location& location) {
  return respelled<DigitStrides>(location,
                                 [&](const MemoryLayout& layout) { return strides_under(index_map, layout); });
}

}  // namespace normrun
