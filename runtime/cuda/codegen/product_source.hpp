#pragma once

#include "cuda/codegen/source.hpp"
#include "cuda/products/kernel.hpp"

namespace normrun::cuda {

/// With `loads_early`, the kernel loads weights before the kernel before it has ended.
KernelSource generate_source(const ProductKernel& kernel, const std::string& name, SymbolValues largest,
                             bool loads_early, Naming naming);

}  // namespace normrun::cuda
