#pragma once

#include "compiler/region/loop_nest.hpp"
#include "compiler/region/region.hpp"

namespace normrun {

/// What a back end can take in one stage.
struct Capabilities {
  GemmSupport gemms;
  SegmentSupport segments;
  /// A division costs it many multiplications.
  bool divides_slowly = false;
};

/// Cuts a program into as few regions as its reductions and views allow. With `across_nodes` off, no region holds
/// work of two nodes.
Fusion fuse(Program program, bool across_nodes, const Capabilities& capabilities);

}  // namespace normrun
