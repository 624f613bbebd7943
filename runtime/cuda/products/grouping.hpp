#pragma once

#include <map>

#include "compiler/region/capabilities.hpp"
#include "cuda/products/kernel.hpp"
#include "cuda/schedule/target.hpp"

namespace normrun::cuda {

/// By the place of its first stage.
using ProductKernels = std::map<int, ProductKernel>;

/// Gathers products and the regions around them into kernels that are expected to beat cuBLASLt. The stages
/// of each kernel become neighbours in `fusion`, with a product first.
ProductKernels group_products(Fusion& fusion, const Program& program, const Target& target,
                              const Capabilities& capabilities);

}  // namespace normrun::cuda
