#pragma once

#include <array>

#include "base/algorithms.hpp"
#include "base/parallel.hpp"
#include "base/size.hpp"

namespace normrun {

/// Visits the elements `first` to `end` of `extents` in logical order, with each one's offset under every stride list.
template <std::size_t Count, class Visit>
void walk_strided(const Extents& extents, const std::array<Extents, Count>& strides, std::int64_t first,
                  std::int64_t end, Visit visit) {
  const std::int64_t row_length = extents.empty() ? 1 : extents.back();
  std::array<std::int64_t, Count> steps{};
  for (std::size_t list = 0; list < Count && !extents.empty(); ++list) steps[list] = strides[list].back();

  for (std::int64_t index = first; index < end;) {
    std::array<std::int64_t, Count> offsets{};
    std::int64_t rest = index;
    for (int axis = count_of(extents) - 1; axis >= 0; rest /= extents[axis--]) {
      for (std::size_t list = 0; list < Count; ++list) offsets[list] += rest % extents[axis] * strides[list][axis];
    }
    for (const std::int64_t row_end = std::min(end, round_up(index + 1, row_length)); index < row_end; ++index) {
      visit(index, offsets);
      for (std::size_t list = 0; list < Count; ++list) offsets[list] += steps[list];
    }
  }
}

/// The same over all elements, in parallel.
template <std::size_t Count, class Visit>
void for_each_strided(const Extents& extents, const std::array<Extents, Count>& strides, Visit visit) {
  parallel_for(element_count(extents), element_grain,
               [&](std::int64_t first, std::int64_t end) { walk_strided(extents, strides, first, end, visit); });
}

}  // namespace normrun
