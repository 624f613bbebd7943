#pragma once

#include "compiler/region/access.hpp"

/// Index arithmetic for fusion. A region counts its elements with one flat index, and every tensor in it is indexed
/// by digits of that index. A reshape then changes nothing, and a transpose only reorders digits.
namespace normrun {

/// One part of the flat index: `index / place % extent`. In a [rows, 768] tensor, the column is {1, 768}.
struct Digit {
  Size place;
  Size extent;

  Size end() const { return place * extent; }
  friend auto operator<=>(const Digit&, const Digit&) = default;  // NOLINT(modernize-use-nullptr)
};

/// The digits that make up a tensor's flat logical index, most significant first.
using IndexMap = std::vector<Digit>;

/// How a tensor's flat logical index maps to memory: its factors, most significant first, and their strides.
struct MemoryLayout {
  Shape extents;
  Shape strides;

  friend bool operator==(const MemoryLayout&, const MemoryLayout&) = default;
};

/// The stride in memory of each digit.
using DigitStrides = std::vector<std::pair<Digit, Size>>;

/// Where a tensor lies, by its own flat index, and by the digits of a region's.
using Location = AccessOf<MemoryLayout>;
using DigitAccess = AccessOf<DigitStrides>;

/// Merges adjacent digits and drops those of extent 1, so that equivalent index maps compare equal.
IndexMap normalized(const IndexMap& index_map);
/// The same digits in a canonical order, for comparing them as sets.
IndexMap as_set(IndexMap index_map);
IndexMap whole(const Size& elements);
Size extent_of(const IndexMap& index_map);
bool covers(const IndexMap& set, const Digit& digit);
/// The digits of `index_map`, in their order, that `removed` lacks.
IndexMap without(const IndexMap& index_map, const IndexMap& removed);

/// One index map for each axis of `shape`. Nothing if an axis would end inside a digit that it does not divide.
std::optional<std::vector<IndexMap>> split(IndexMap index_map, const Shape& shape);
IndexMap joined(const std::vector<IndexMap>& parts, const std::vector<int>& axes);

/// Maps the second region's flat index into the first region. The arguments are the index maps, in each region, of a
/// tensor that both use and that is full-size in the second.
std::optional<IndexMap> align(const IndexMap& in_first, const IndexMap& in_second);

/// With neighbours merged where memory allows it.
MemoryLayout layout_of(const Shape& extents, const Shape& strides);
std::optional<DigitStrides> strides_under(const IndexMap& index_map, const MemoryLayout& layout);
std::optional<DigitAccess> access_under(const IndexMap& index_map, const Location& location);

}  // namespace normrun
