#pragma once

#include "backend/device.hpp"
#include "cpu/line_mover.hpp"
#include "cpu/totals.hpp"

namespace normrun::cpu {

/// A tensor of a region in this run.
struct BoundTensor {
  std::byte* memory = nullptr;
  Extents strides;
  std::int64_t bytes = 0;
  bool bypasses_cache = false;
};

/// A region in this run.
struct BoundRegion {
  const Recipe& recipe;
  const Tiling& tiling;
  Extents extents{};
  /// By term and by store.
  std::vector<BoundTensor> loads{};
  std::vector<BoundTensor> stores{};
};

/// A tile, or a piece of one.
struct Block {
  /// In the region, in the tile, and from there on. All are by axis.
  Extents origin;
  Extents offset;
  Extents extents;
  std::int64_t team = 0;
  std::int64_t piece = 0;
  /// The axis along which the next tile lies, or -1.
  int next_axis = -1;
};

/// How much one worker needs for any of a plan's regions.
struct WorkerRoom {
  void cover(const Recipe& recipe, const Tiling& tiling);

  int rank = 0;
  int operands = 0;
  /// For a sweep's operands and its routine's own values.
  int slots = 0;
  std::int64_t scratch_bytes = 0;
};

/// One thread's means of running sweeps. It allocates only when it is made.
class alignas(64) Worker {
 public:
  Worker(const WorkerRoom& room, const Device& device);

  Block& block() { return block_; }
  std::byte* scratch() const { return memory_.get(); }
  /// Runs the sweep over this worker's block. The tile's arrays and totals lie in `tile_scratch`.
  void run(const BoundRegion& bound, const Sweep& sweep, std::byte* tile_scratch);

 private:
  /// Where an operand's block starts, and how it goes on.
  struct Place {
    std::byte* start;
    const Extents* strides;
    int element_bytes;
  };

  Place open(const BoundRegion& bound, const Sweep& sweep, const Operand& operand, std::byte* tile_scratch,
             Stream& stream) const;
  Place open_tensor(const BoundRegion& bound, const Sweep& sweep, const Operand& operand, Stream& stream) const;
  void run_lines(const BoundRegion& bound, const Sweep& sweep, int lines_axis, std::int64_t length,
                 std::byte* tile_scratch);

  Allocation memory_;
  Block block_;
  /// Along the axes that neither lie in the line nor count the lines.
  Extents position_;
  std::byte* slots_;
  std::vector<Cursor> cursors_;
  std::vector<Stream> streams_;
  std::vector<LineMover> movers_;
  std::vector<Place> places_;
};

/// The totals of a reduction for one piece.
std::span<Total> totals_of(const Tiling& tiling, int reduction, std::byte* tile_scratch, std::int64_t piece);

}  // namespace normrun::cpu
