#pragma once

#include "cpu/recipe.hpp"

namespace normrun::cpu {

/// How a region is cut into tiles, and where a tile's values lie in a thread's scratch memory. It follows from the
/// largest sizes alone, never from the number of threads, and so do the bits of the results.
struct Tiling {
  Tiling(const Recipe& recipe, SymbolValues largest);

  /// Byte offsets. A term's array and its totals have the same strides, in which the columns count as one axis.
  struct Scratch {
    Extents strides;
    std::int64_t elements = 0;
    std::int64_t array = 0;
    /// One set for each piece, if the pieces share a result.
    std::int64_t totals = 0;
    bool totals_by_piece = false;
    std::int64_t column = 0;
    std::int64_t squares = 0;
  };

  /// A tile's extents. It holds whole reductions.
  Extents box;
  /// A tile too large for one core's cache is shared by all threads, in pieces along one reduced axis.
  int cut_axis = -1;
  std::int64_t piece_length = 0;
  std::int64_t pieces = 1;
  /// The most runs of neighbouring tiles. Each leaves one partial of a reduction over the batch.
  std::int64_t teams = 1;

  std::vector<Scratch> terms;
  std::int64_t scratch_bytes = 0;

  std::string describe(const Recipe& recipe) const;
};

}  // namespace normrun::cpu
