// blocked_128x4, the layout of the scales that cuBLASLt and cuDNN take. A tensor in it has the strides of a contiguous
// one whose rows are padded to 4 columns; `blocked_offset` then permutes the offsets that those strides give.
#pragma once

#include "base/size.hpp"
#include "cuda/indexing.cuh"

namespace normrun {

/// The elements of one padded row.
inline Size blocked_pitch(const Shape& shape) { return shape.back().rounded_up(blocked_columns); }
inline Size blocked_row_count(const Shape& shape) { return element_count(Shape(shape.begin(), shape.end() - 1)); }

/// With the padding.
inline Size blocked_elements(const Shape& shape) {
  return blocked_row_count(shape).rounded_up(blocked_rows) * blocked_pitch(shape);
}

inline Shape blocked_strides(Shape shape) {
  shape.back() = blocked_pitch(shape);
  return contiguous_strides(shape);
}

}  // namespace normrun
