// Written by `make generate` from the op table in runtime/ops. Do not edit.
// The results and options of `Graph`'s methods. An empty list of axes stands for the op's default.
// A result `next_NAME` is there only where the input NAME was given.
// clang-format off
#pragma once

#include <normrun/nodes.hpp>

namespace normrun {

struct Normalized {
  Tensor y, mean, inv_variance;
};

struct Gradients {
  Tensor dx, dscale, dbias;
};

struct RmsNormalized {
  Tensor y, inv_variance;
};

struct BatchNormalized {
  Tensor y, mean, inv_variance, next_running_mean, next_running_variance;
};

struct DbnWeightResult {
  Tensor dscale, dbias, eq_scale_dy, eq_scale_x, eq_bias;
};

struct Sums {
  Tensor sum, sq_sum, count;
};

struct Finalized {
  Tensor eq_scale, eq_bias, mean, inv_variance, next_running_mean, next_running_variance;
};

struct MomentsResult {
  Tensor mean, variance;
};

struct QuantizeResult {
  Tensor y, scale;
};

struct DropoutResult {
  Tensor y, mask, next_offset;
};

struct UniformResult {
  Tensor y, next_offset;
};

struct MomentsOptions {
  std::vector<int> axes{};
  bool keepdims = true;
  double correction = 0.0;
};

struct SizeOptions {
  std::vector<int> axes{};
};

struct IotaOptions {
  std::int64_t axis = -1;
};

struct SliceOptions {
  std::int64_t start = 0;
  std::optional<Dim> stop{};
  std::int64_t step = 1;
};

struct GatherOptions {
  std::int64_t axis = 0;
};

struct TakeAlongOptions {
  std::int64_t axis = -1;
};

struct ScatterOptions {
  bool unique = false;
};

struct RopeOptions {
  bool interleaved = false;
};

struct SoftmaxOptions {
  std::int64_t axis = -1;
};

struct LogSoftmaxOptions {
  std::int64_t axis = -1;
};

struct CrossEntropyOptions {
  std::int64_t ignore_index = -100;
  double label_smoothing = 0.0;
  std::string reduction = "mean";
};

struct ArgmaxOptions {
  std::int64_t axis = -1;
  bool keepdims = true;
};

struct ArgminOptions {
  std::int64_t axis = -1;
  bool keepdims = true;
};

struct MaxPoolOptions {
  std::vector<int> stride{};
  std::vector<int> padding{};
};

struct AvgPoolOptions {
  std::vector<int> stride{};
  std::vector<int> padding{};
};

struct PadOptions {
  std::int64_t before = 0;
  std::int64_t after = 0;
  double value = 0.0;
};

struct QuantizeOptions {
  std::optional<std::int64_t> block{};
  std::int64_t axis = -1;
  DType scale_dtype = DType::float32;
  bool power_of_two = false;
  double min_amax = 0.0;
};

struct DequantizeOptions {
  std::int64_t axis = -1;
  std::optional<std::int64_t> block{};
};

}  // namespace normrun
