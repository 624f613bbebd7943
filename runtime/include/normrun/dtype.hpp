#pragma once

namespace normrun {

enum class DType { float16, bfloat16, float32, float64, float8_e4m3fn, float8_e5m2, boolean, int32, int64 };

enum class Layout { contiguous, channels_last };

}  // namespace normrun
