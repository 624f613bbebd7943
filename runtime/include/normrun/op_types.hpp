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

struct MomentsOptions {
  std::vector<int> axes{};
  bool keepdims = true;
  double correction = 0.0;
};

struct SizeOptions {
  std::vector<int> axes{};
};

}  // namespace normrun
