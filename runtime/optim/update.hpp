// An optimizer's update of lists of parameters, in one pass.
#pragma once

#include "optim/tensor_lists.hpp"

namespace normrun::optim {

struct UpdateSettings {
  Optimizer optimizer = Optimizer::adamw;
  /// Under PyTorch's names: "lr", "weight_decay", "maximize" and perhaps "max_grad_norm"; for AdamW "beta1", "beta2"
  /// and "eps"; for SGD "momentum", "dampening" and "nesterov". A flag is 0 or 1.
  std::map<std::string, double> numbers;
  /// Scalars in the device's memory. "lr" in place of the number, and "grad_norm" for clipping, are float64.
  /// GradScaler's "grad_scale" and "found_inf" are float32. The norm is that of the unscaled gradients.
  std::map<std::string, const void*> scalars;
};

/// How many float64 values `update` needs as scratch.
std::int64_t count_scratch(const TensorLists& lists);
/// Updates the parameters and their states in place, and leaves the gradients as they are.
void update(const TensorLists& lists, const UpdateSettings& settings, double* scratch);

}  // namespace normrun::optim
