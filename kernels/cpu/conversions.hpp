// Vectorized conversions of adjacent elements between any two dtypes. They give the values of `store_element`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <normrun/dtype.hpp>

namespace normrun::cpu {

/// Whether `convert` takes this pair. An int32 or int64 converts only to the other.
constexpr bool can_convert(DType from, DType to) {
  return (from == DType::int32 || from == DType::int64) == (to == DType::int32 || to == DType::int64);
}

/// Both pointers may have any alignment. A packed dtype must fill whole bytes.
void convert(DType from_dtype, const void* from, DType to_dtype, void* to, std::int64_t count);

}  // namespace normrun::cpu
