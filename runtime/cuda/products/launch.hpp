#pragma once

#include "cuda/launch_plan.hpp"
#include "cuda/products/kernel.hpp"

namespace normrun::cuda {

/// Adds a product kernel, which runs these stages, to the plan. `follows_own_kernel` says that the plan has run a
/// kernel of ours first.
Operation plan_products(const ProductKernel& kernel, std::span<const Stage> stages, const Fusion& fusion,
                        const Program& program, SymbolValues largest, bool follows_own_kernel, StagePlanner& planner);

}  // namespace normrun::cuda
