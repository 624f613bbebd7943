#pragma once

namespace normrun {

enum class DType {
  float16,
  bfloat16,
  float32,
  float64,
  float8_e4m3fn,
  float8_e5m2,
  boolean,
  int32,
  int64,
  int8,
  float4_e2m1fn,  ///< Two elements a byte, the even one in the low half.
  float8_e8m0fnu,
  bit,  ///< Eight elements a byte, the first in the lowest bit.
};

enum class Layout { contiguous, channels_last, blocked_128x4 };

}  // namespace normrun
