// Slices, joins and lookups as index arithmetic: each turns the location of its operand into that of its result.
#pragma once

#include "compiler/fusion/index_map.hpp"
#include "program/program.hpp"

namespace normrun {

/// How an instruction sees one of its operands. A concat sees a part padded to its own size, and a pointwise
/// instruction sees an operand broadcast.
struct View {
  ValueId reader;
  int side;

  friend auto operator<=>(const View&, const View&) = default;  // NOLINT(modernize-use-nullptr)
};

/// In the order in which they apply.
using Views = std::vector<View>;

/// Whether a guard stays where the access would be safe without it. It must, where the zeros that it gives are used.
enum class Guards { for_safety, for_zeros };

// Each gives nothing if the location is not evenly spaced along the axes that it needs. `shape` is the operand's.

std::optional<Location> transposed(Location location, const Shape& shape, const std::vector<int>& permutation);
std::optional<Location> expanded(Location location, Shape shape, const Shape& to);
std::optional<Location> sliced(Location location, const Shape& shape, int axis, std::int64_t start, const Size& length,
                               std::int64_t step = 1);
/// With `before` elements in front, and `length` in all.
std::optional<Location> padded(Location location, const Shape& shape, int axis, std::int64_t before, const Size& length,
                               Guards guards);

/// The indices of a lookup.
struct Indices {
  Location location;
  DType dtype;
  Size count;
  /// Their count again, if a kernel must find the repeats among them.
  Size rivals = 0;
};

std::optional<Location> looked_up(Location location, const Shape& shape, int axis, const Indices& indices,
                                  Guards guards);

/// Drops the bounds that always hold. Returns false if one never does.
bool settle_bounds(Location& location);

/// The index map of a tensor of `elements`, if `access` to its flat index takes each of them, with no guard or offset.
std::optional<IndexMap> as_index_map(const DigitAccess& access, const Size& elements);

}  // namespace normrun
