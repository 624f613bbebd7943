#pragma once

#include "cuda/launch_plan.hpp"

namespace normrun::cuda {

/// The workspace that a `RepeatsCall` needs for itself, at these largest sizes.
std::int64_t repeats_scratch_bytes(const RepeatsCall& work, SymbolValues largest);

/// The kernels of kernels/cuda/repeats.cuh that do a call's work. `scratch` is the buffer of that workspace.
KernelChain repeats_kernels(const LibraryCall& call, SymbolValues largest, int scratch);

/// A rough estimate, good enough only to decide whether the call gets a stream of its own.
double expected_microseconds(const RepeatsCall& work, const Target& target, SymbolValues sizes);

}  // namespace normrun::cuda
