#pragma once

#include "backend/device.hpp"
#include "cpu/accumulators.hpp"
#include "cpu/addressed_lines.hpp"
#include "cpu/strided_lines.hpp"

namespace normrun::cpu {

/// A tile, or a chunk of one.
struct TileView {
  /// By axis: where it starts in the region, where it starts in the tile, and its size.
  Extents origin;
  Extents offset;
  Extents extents;
  std::int64_t task = 0;
  std::int64_t chunk = 0;
  /// The axis along which the next tile lies, or -1.
  int next_axis = -1;
};

/// How much one worker needs for any of a plan's regions.
struct WorkerCapacity {
  void grow_for(const TileProgram& program, const Tiling& tiling);

  int rank = 0;
  int operands = 0;
  /// For a loop's operands and its chain's own values.
  int slots = 0;
  std::int64_t scratch_bytes = 0;
};

/// One thread's state for running tile loops. It allocates only when it is made.
class alignas(64) Worker {
 public:
  Worker(const WorkerCapacity& capacity, const Device& device);

  TileView& view() { return view_; }
  std::byte* scratch() const { return memory_.get(); }
  /// Runs the loop over this worker's view. The tile's arrays and accumulators lie in `tile_scratch`.
  void run(const BoundRegion& bound, const TileLoop& loop, std::byte* tile_scratch);

 private:
  /// An operand's start and strides within the view.
  struct StridedPointer {
    std::byte* start;
    const Extents* strides;
    int element_bytes;
  };

  StridedPointer open(const BoundRegion& bound, const TileLoop& loop, const Operand& operand, std::byte* tile_scratch,
                      Stream& stream) const;
  StridedPointer open_tensor(const BoundRegion& bound, const TileLoop& loop, const Operand& operand,
                             Stream& stream) const;
  void run_lines(const BoundRegion& bound, const TileLoop& loop, int lines_axis, std::int64_t length,
                 std::byte* tile_scratch);

  Allocation memory_;
  TileView view_;
  /// The indices of the outer loops: the axes that are neither in the line nor count the lines.
  Extents position_;
  std::byte* slots_;
  std::vector<Cursor> cursors_;
  std::vector<Stream> streams_;
  std::vector<StridedLines> strided_lines_;
  std::vector<AddressedLines> addressed_lines_;
  std::vector<StridedPointer> pointers_;
};

/// A reduction's accumulators for one chunk.
std::span<Accumulator> accumulators_of(const Tiling& tiling, int reduction, std::byte* tile_scratch,
                                       std::int64_t chunk);

}  // namespace normrun::cpu
