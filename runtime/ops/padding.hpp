#pragma once

#include "program/builder.hpp"

namespace normrun {

/// `x` with so many elements of `number` before and after it, along an axis of fixed size. A negative count cuts.
Value padded(Value x, int axis, std::int64_t before, std::int64_t after, double number);

}  // namespace normrun
