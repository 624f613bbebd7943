// How the elements of a thread's vector lie in each tensor.
#pragma once

#include "compiler/region/loop_nest.hpp"
#include "cuda/launch.cuh"

namespace normrun::cuda {

/// For any term that has an access.
AccessPattern pattern_of(const Region& region, const Term& term);
AccessPattern pattern_of(const Region& region, const Store& store);

/// The bytes that one access of a thread moves.
int access_bytes(const Region& region, DType dtype, AccessPattern pattern);

}  // namespace normrun::cuda
