#pragma once

#include "partition/partition.hpp"

namespace normrun::torch {

struct RegionDecision : partition::Decision {
  /// Empty unless normrun takes the region.
  std::string handle{};
};

/// Decides which islands of a graph of Inductor's normrun takes, and compiles those side by side. With an architecture
/// in `options`, it decides as for such a GPU, and compiles nothing.
std::vector<RegionDecision> choose_regions(const partition::ForeignGraph& graph, const Options& options,
                                           const partition::Objection& objection);

}  // namespace normrun::torch
