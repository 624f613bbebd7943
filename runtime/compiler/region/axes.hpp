#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// Merges adjacent axes that are contiguous in every tensor, and that every reduction takes both or neither of.
void merge_axes(Region& region);

/// Gives a region of a single row an outer axis of extent 1. The tensors with the strongest `RowHint` vary along it.
/// The region then gets the same schedule as one with many rows, and so the same bits.
void add_row_axis(Region& region);

/// Exchanges `axis` with the last one. The loop nest is left as it is.
void make_last_axis(Region& region, int axis);

/// Makes `axis` two axes, of which the second has extent `inner`.
void split_axis(Region& region, int axis, std::int64_t inner);

/// Splits the axis that crosses from one line of `length` elements to the next in the region's first store.
void split_at_lines(Region& region, const Size& length);

/// The region's axes from the outermost in the tensor to the innermost, if `access` takes each of its first `elements`
/// elements exactly once.
std::optional<std::vector<int>> contiguous_order(const Region& region, const Access& access, const Size& elements);

}  // namespace normrun
