#pragma once

#include "cuda/schedule/schedule.hpp"

namespace normrun::cuda {

double expected_microseconds(const Tiling& tiling, const Workload& load, const Target& target, SymbolValues sizes);

/// The candidates for a region at given sizes, the fastest expected first.
std::vector<Tiling> rank_tilings(const Workload& load, const Target& target, SymbolValues sizes);

}  // namespace normrun::cuda
