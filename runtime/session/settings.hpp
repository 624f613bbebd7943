#pragma once

#include "graph/model.hpp"
#include "io/host_tensor.hpp"

namespace normrun {

/// The value in `--set NAME=VALUE` as a tensor of the input's dtype. One number gives a tensor of rank 0, which stands
/// for all elements. A flat list takes the input's shape, in which the last symbol makes room for all the numbers.
HostTensor read_setting(const std::string& text, const std::string& place, const TensorSpec& input, const Model& model);

}  // namespace normrun
