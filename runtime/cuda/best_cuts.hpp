#pragma once

#include <functional>

#include "cuda/launch_plan.hpp"

namespace normrun::cuda {

/// Adds cuts greedily while they lower the expected time: fusion saves bytes, but can cost registers or vector
/// accesses. A cut is judged by the kernels that it changes, and equal kernels are cut together. So a region is planned
/// alike whether it stands alone or among many.
LaunchPlan plan_with_best_cuts(const std::function<LaunchPlan(const Cuts&)>& plan_with);

}  // namespace normrun::cuda
