#pragma once

#include "compiler/region/loop_nest.hpp"

namespace normrun {

struct SplitRegion {
  /// The front still has the whole region's loop nest.
  Region front;
  std::optional<Region> rest;
};

/// Takes the elementwise work on a loaded tensor out of a region that reduces, such as the addition of a residual
/// before a norm. The front ends at the last term that all uses of the tensor pass through. That term gets a new
/// buffer, unless the region stores it already. Nothing if the front would not save the rest a full-size load.
std::optional<SplitRegion> split_after_load(const Region& region, int buffer, std::vector<Buffer>& buffers);

/// Takes all work up to the results of a region's reductions out of it, as a batchnorm's statistics. The rest is
/// elementwise, and loads from new buffers what it needs of those results. Nothing if one reduction needs another.
std::optional<SplitRegion> split_after_reductions(const Region& region, std::vector<Buffer>& buffers,
                                                  const Capabilities& capabilities);

}  // namespace normrun
