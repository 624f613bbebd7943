#pragma once

#include "base/size.hpp"

/// Index arithmetic for fusion. A region counts its elements with one flat index, and every tensor in it is indexed
/// by digits of that index. A reshape then changes nothing, and a transpose only reorders digits.
namespace normrun {

/// `index / place % extent`.
struct Digit {
  Size place;
  Size extent;

  Size end() const { return place * extent; }
  friend auto operator<=>(const Digit&, const Digit&) = default;  // NOLINT(modernize-use-nullptr)
};

/// The digits that make up a tensor's flat logical index, most significant first.
using Placement = std::vector<Digit>;

/// How a tensor's flat logical index maps to memory: its factors, most significant first, and their strides.
struct MemoryLayout {
  Shape extents;
  Shape strides;
};

/// Where in memory each digit leads.
using DigitStrides = std::vector<std::pair<Digit, Size>>;

/// Merges neighbours and drops 1s, so that equal placements compare equal.
Placement normalized(const Placement& placement);
/// The same digits in a canonical order, for comparing them as sets.
Placement as_set(Placement placement);
Placement whole(const Size& elements);
Size extent_of(const Placement& placement);
bool covers(const Placement& set, const Digit& digit);
/// The digits of `placement`, in their order, that `removed` lacks.
Placement without(const Placement& placement, const Placement& removed);

/// One placement for each axis of `shape`, or nothing where an axis would end inside a digit that it does not divide.
std::optional<std::vector<Placement>> split(Placement placement, const Shape& shape);
Placement joined(const std::vector<Placement>& parts, const std::vector<int>& axes);

/// Given one tensor's placements in two regions, the second of which it fills, that whole second region's
/// placement in the first.
std::optional<Placement> align(const Placement& in_first, const Placement& in_second);

/// With neighbours merged where memory allows it.
MemoryLayout layout_of(const Shape& extents, const Shape& strides);
std::optional<DigitStrides> strides_under(const Placement& placement, const MemoryLayout& layout);

}  // namespace normrun
