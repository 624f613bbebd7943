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
using IndexMap = std::vector<Digit>;

/// How a tensor's flat logical index maps to memory: its factors, most significant first, and their strides.
struct MemoryLayout {
  Shape extents;
  Shape strides;
};

/// Where in memory each digit leads.
using DigitStrides = std::vector<std::pair<Digit, Size>>;

/// Merges neighbours and drops 1s, so that equal index maps compare equal.
IndexMap normalized(const IndexMap& index_map);
/// The same digits in a canonical order, for comparing them as sets.
IndexMap as_set(IndexMap index_map);
IndexMap whole(const Size& elements);
Size extent_of(const IndexMap& index_map);
bool covers(const IndexMap& set, const Digit& digit);
/// The digits of `index_map`, in their order, that `removed` lacks.
IndexMap without(const IndexMap& index_map, const IndexMap& removed);

/// One index map for each axis of `shape`, or nothing where an axis would end inside a digit that it does not divide.
std::optional<std::vector<IndexMap>> split(IndexMap index_map, const Shape& shape);
IndexMap joined(const std::vector<IndexMap>& parts, const std::vector<int>& axes);

/// Given one tensor's index maps in two regions, the second of which it fills, that whole second region's
/// index map in the first.
std::optional<IndexMap> align(const IndexMap& in_first, const IndexMap& in_second);

/// With neighbours merged where memory allows it.
MemoryLayout layout_of(const Shape& extents, const Shape& strides);
std::optional<DigitStrides> strides_under(const IndexMap& index_map, const MemoryLayout& layout);

}  // namespace normrun
