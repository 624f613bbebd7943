#pragma once

#include "compiler/region/loop_nest.hpp"
#include "compiler/region/region.hpp"

namespace normrun {

/// The numbers of the roots that must open a region of their own, although they could join an earlier one.
using Cuts = std::vector<int>;

/// Simplifies a program, and cuts it into as few regions as its reductions, its views and `cuts` allow. With
/// `across_nodes` off, no region holds work of two nodes.
Fusion fuse(const Program& program, bool across_nodes, const Capabilities& capabilities, const Cuts& cuts = {});

}  // namespace normrun
