#pragma once

#include "cuda/tiling.hpp"

namespace normrun::cuda {

struct RatedTiling {
  Tiling tiling;
  double microseconds;
};

/// The candidates for a region at given sizes, the fastest expected first.
std::vector<RatedTiling> rank_tilings(const Workload& load, const Target& target, SymbolValues sizes);

}  // namespace normrun::cuda
