#pragma once

#include "cpu/tile_program.hpp"

namespace normrun::cpu {

/// How a region is cut into tiles, and where a tile's values lie in a thread's scratch memory. It follows from the
/// largest sizes alone, never from the number of threads, and so do the bits of the results.
struct Tiling {
  Tiling(const TileProgram& program, SymbolValues largest);

  /// Byte offsets. A term's array and its accumulators have the same strides, in which the columns count as one axis.
  struct Scratch {
    Extents strides;
    std::int64_t elements = 0;
    std::int64_t array = 0;
    /// One set for each chunk, if the chunks reduce into the same results.
    std::int64_t accumulators = 0;
    bool accumulates_by_chunk = false;
    std::int64_t column = 0;
    std::int64_t squares = 0;
  };

  /// A tile's extents. Only a reduction over the batch spans several tiles.
  Extents shape;
  /// A tile too large for one core's cache is split along this reduced axis, into chunks that all threads share.
  int chunk_axis = -1;
  std::int64_t chunk_length = 0;
  std::int64_t chunks = 1;
  /// A task is a run of consecutive tiles that one thread takes. Each leaves one partial of a reduction over the batch.
  std::int64_t tasks = 1;

  std::vector<Scratch> terms;
  std::int64_t scratch_bytes = 0;

  std::string describe(const TileProgram& program) const;
};

}  // namespace normrun::cpu
