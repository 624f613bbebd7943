#pragma once

#include "compiler/region.hpp"

namespace normrun {

/// Cuts a program into as few regions as its reductions and views allow. With `across_nodes` off, no region holds
/// work of two nodes.
Fusion fuse(Program program, bool across_nodes, ProductSupport support);

}  // namespace normrun
