#pragma once

#include "cuda/schedule/schedule.hpp"

namespace normrun::cuda {

/// Every tiling worth considering that fits the card's threads, registers and shared memory. Never empty.
std::vector<Tiling> candidate_tilings(const Workload& load, const Target& target);

/// Registers that a thread is expected to need.
int estimated_registers(const Tiling& tiling, const Workload& load);

}  // namespace normrun::cuda
