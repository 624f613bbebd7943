#pragma once

#include <cstdint>

#include "cuda/driver/gpu.hpp"
#include "twin/machine.hpp"

namespace twin {

/// Runs a kernel with one fiber for each thread, in an order drawn from `seed`. All blocks of a cluster or of a
/// cooperative launch are resident together. Async copies land only when they are waited for.
/// Throws where the threads deadlock.
void run_grid(Entry entry, const void* arguments, std::int64_t blocks, const normrun::cuda::KernelShape& shape,
              unsigned seed);

}  // namespace twin
