#pragma once

#include "backend/executable.hpp"
#include "cuda/schedule/target.hpp"

/// The GPU that a plan file's kernels were made for.
namespace normrun::cuda {

/// `cuda_major` is the version of CUDA that a driver needs for the images; 0 for any.
std::map<std::string, std::int64_t> save_target(const Target& target, int cuda_major);
int saved_cuda_major(const SavedKernels& saved);

/// Whether they were planned for that architecture, and for no more SMs than `most_sms`.
bool was_planned_for(const SavedKernels& saved, int arch, int most_sms);
/// The target, with the sizes of the GPU that saved them. Planning for that gives the same kernels again.
Target restore_target(const SavedKernels& saved, Target target);

}  // namespace normrun::cuda
