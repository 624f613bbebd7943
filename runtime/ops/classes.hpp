#pragma once

#include "program/builder.hpp"

namespace normrun {

/// Each element's coordinate along `axis`, with 1 on the other axes of `shape`.
Value coordinates_along(Builder& builder, const Shape& shape, int axis);
/// The place along `axis` of the first maximum or minimum, or of the first NaN before any number.
Value place_of_first(Reduction extreme, Value x, int axis);
/// The element of `x` at each of `places` along `axis`, or 0 if that is outside. Unlike a lookup, this shares the pass
/// of other reductions over `x`, and so does its gradient.
Value picked_at(Value x, Value places, int axis);

}  // namespace normrun
