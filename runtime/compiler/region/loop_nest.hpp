#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// Bytes in the widest access that a thread makes.
constexpr int vector_bytes = 16;
constexpr int warp_size = 32;
/// Each column of a slab needs a thread to finish its statistics.
constexpr int max_slab_columns = 1024;

/// Which runs of neighbours in a row a kernel can reduce by themselves.
enum class SegmentSupport { within_warps, any };

/// Gives a region its frame and each reduction its reach. Nothing if its reductions do not fit one frame.
std::optional<Region> with_loop_nest(Region region, SegmentSupport segments);

/// How neighbours in a vector lie in memory.
enum class AccessPattern {
  aligned,    ///< Side by side, starting at a multiple of the vector's size.
  shifted,    ///< Side by side, starting anywhere.
  uniform,    ///< They are one element.
  scattered,  ///< Anywhere.
};

AccessPattern pattern_of(const Region& region, const Access& access, const Size& further_stride = 0);

}  // namespace normrun
