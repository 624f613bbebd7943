#pragma once

#include "api/internals.hpp"

namespace twin {

/// Compiles for a small pretend GPU that runs the generated CUDA source on the host, under AddressSanitizer.
/// It catches wrong indices, tails and missing barriers; it says nothing of speed or of the GPU's memory model.
normrun::CompileOverrides pretend_gpu(int arch = 90);

/// A GPU that compiles nothing and only counts its launches, for tests of planning, caching and the launch path.
normrun::CompileOverrides idle_gpu();
std::int64_t idle_launches();

}  // namespace twin
