#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

struct SplitRegion {
  /// Elementwise work. It still has the region's loop nest.
  Region front;
  Region rest;
};

/// Takes the elementwise work on a loaded tensor out of a region that reduces, such as the addition of a residual before
/// a norm. The front ends at the last term that all uses of the tensor pass through. That term gets a new buffer, unless
/// the region stores it already. Nothing if the front would not save the rest a full-size load.
std::optional<SplitRegion> split_after_load(const Region& region, int buffer, std::vector<Buffer>& buffers);

}  // namespace normrun
