#pragma once

#include "api/internals.hpp"

namespace twin {

/// Compiles for a small pretend GPU that runs the generated CUDA source on the host, under AddressSanitizer.
/// It catches wrong indices, tails and missing barriers; it says nothing of speed or of the GPU's memory model.
normrun::CompileOverrides pretend_gpu(int arch = 90);
/// The same at an H100's size, which is too slow unless a plan has a limit on SMs.
normrun::CompileOverrides pretend_h100();

/// A stream that all pretend GPUs take for one of a green context.
void* green_stream();
constexpr int green_stream_sms = 2;

/// The microseconds of a GPU's nth timing, so that no clock decides a test.
using Timings = std::function<double(int)>;
inline double ever_shorter(int timing) { return 1e3 / (1 + timing); }

/// A GPU that compiles nothing and only counts its launches, for tests of planning, caching and the launch path.
normrun::CompileOverrides idle_gpu(const Timings& timings = ever_shorter);
std::int64_t idle_launches();

}  // namespace twin
