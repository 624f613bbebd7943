#pragma once

#include "compiler/region/capabilities.hpp"
#include "compiler/region/region.hpp"

namespace normrun {

/// Bytes in the widest access that a thread makes.
constexpr int vector_bytes = 16;
constexpr int warp_size = 32;
/// Each column of a slab needs a thread to finish its statistics.
constexpr int max_slab_columns = 1024;
/// The longest line whose halves a kernel swaps under `SwapSupport::within_lines`.
constexpr int max_swapped_line = 1024;

/// Gives a region its loop nest and each reduction its scope. Nothing if its reductions do not fit one loop nest.
std::optional<Region> with_loop_nest(Region region, const Capabilities& capabilities);

/// Whether a full-size tensor that it loads, or stores, has the two innermost axes the other way round, in a way that
/// the back end can move in vectors.
bool has_transposed_load(const Region& region, const Capabilities& capabilities);
bool has_transposed_store(const Region& region, const Capabilities& capabilities);

}  // namespace normrun
