// The PyTorch operator normrun::region, by which AOTInductor's packages and Inductor's C++ wrappers call a region.
#pragma once

#include <array>

namespace normrun::torch {

/// The arguments are those of `run_region`. The second overload is for a region with one result, since PyTorch 2.11's
/// C++ wrappers take a list of one tensor for a tensor.
inline constexpr std::array region_schemas{"region(str handle, Tensor[] tensors, SymInt[] sizes) -> Tensor[]",
                                           "region.single(str handle, Tensor[] tensors, SymInt[] sizes) -> Tensor"};

/// Each of these registers once, however often it is called. The Python package defines the operator by itself, since
/// only Python can give it the tags that Inductor reads.
void define_region_operator();
void implement_region_operator();

}  // namespace normrun::torch
