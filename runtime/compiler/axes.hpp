#pragma once

#include "compiler/region.hpp"

namespace normrun {

/// Merges neighbouring axes that no tensor and no reduction tells apart.
void merge_axes(Region& region);

/// Makes `axis` two axes, of which the second has extent `inner`.
void split_axis(Region& region, int axis, std::int64_t inner);

}  // namespace normrun
