#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// Merges neighbouring axes that no tensor and no reduction tells apart.
void merge_axes(Region& region);

/// Gives a region of one row an outer axis of extent 1, along which the tensors that look most like rows vary.
/// It then looks like its kin with more rows, and so adds in the same order.
void add_row_axis(Region& region);

/// Makes `axis` two axes, of which the second has extent `inner`.
void split_axis(Region& region, int axis, std::int64_t inner);

}  // namespace normrun
