#pragma once

#include "cuda/products/kernel.hpp"
#include "cuda/schedule/target.hpp"

namespace normrun::cuda {

/// The tiling that is expected to be fastest. Nothing if shared memory is too small for any.
std::optional<ProductTiling> choose_tiling(const ProductKernel& kernel, const Target& target, SymbolValues largest);

/// The expected time of the same work as cuBLASLt's products and kernels of their own.
double microseconds_apart(const ProductKernel& kernel, const Target& target, SymbolValues largest);

/// Such as "few_rows strips=2 slots=12 holds_rows prologue".
std::string describe(const ProductKernel& kernel);

int knob(const char* name, int otherwise);

}  // namespace normrun::cuda
