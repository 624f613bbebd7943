#pragma once

#include "cuda/images.hpp"

namespace normrun::cuda {

/// Without a GPU, the result can be described and saved but not run.
std::shared_ptr<const Executable> load(LaunchPlan plan, const Program& program, ImageStore images,
                                       std::shared_ptr<const Gpu> gpu);

}  // namespace normrun::cuda
