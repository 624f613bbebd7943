#pragma once

#include "cuda/launch_plan.hpp"

namespace normrun::cuda {

/// By operation and variant.
using Kernels = std::vector<std::vector<std::shared_ptr<const Kernel>>>;

/// A launch plan on its GPU.
struct LoadedPlan {
  LaunchPlan plan;
  std::shared_ptr<const Gpu> gpu;
  Kernels kernels{};
  /// Gives the builds for pointers that are not aligned to a vector. Its first call may compile them.
  std::function<const Kernels&()> unaligned_kernels{};
  /// By binding; null for all but constants.
  std::vector<Allocation> constants{};
  Extents largest_sizes{};
};

std::unique_ptr<Runner> make_launcher(const LoadedPlan& loaded);

}  // namespace normrun::cuda
