#pragma once

#include "backend/executable.hpp"
#include "cpu/worker.hpp"

namespace normrun::cpu {

/// Runs a tile program on each tile of its region, on several threads if the region is large.
class RegionRunner {
 public:
  RegionRunner(const TileProgram& program, const Tiling& tiling);

  /// Takes new sizes, and writes the region's count of partials into them.
  void resize(std::span<std::int64_t> sizes);

  /// `address_of` maps a buffer's index to its memory.
  template <class AddressOf>
  void run(const Call& call, std::span<Worker> workers, AddressOf address_of) {
    const auto bind = [&](BoundTensor& tensor) {
      if (tensor.access->buffer >= 0) tensor.memory = address_of(tensor.access->buffer);
      for (std::size_t index = 0; index < tensor.guards.size(); ++index) {
        if (const Guard& guard = tensor.access->guards[index]; guard.is_lookup())
          tensor.guards[index].table = address_of(guard.table);
      }
    };
    for (std::vector<BoundTensor>& tensors : bound_.loads) std::ranges::for_each(tensors, bind);
    std::ranges::for_each(bound_.stores, bind);
    run_bound(call, workers);
  }

 private:
  void run_bound(const Call& call, std::span<Worker> workers) const;
  void write_known_scalars(const Call& call, std::byte* scratch) const;
  void clear_partials(std::int64_t task) const;
  /// Moves the view to a tile, and returns the axes along which its origin changed.
  AxisSet enter(TileView& view, std::int64_t tile) const;
  /// If the tile is split into chunks, `helpers` share its full-size tile loops.
  void run_tile(Worker& worker, AxisSet moved, bool is_first, std::span<Worker> helpers) const;
  void run_chunks(const TileLoop& loop, std::span<Worker> workers) const;

  const Region& region_;
  const Tiling& tiling_;
  BoundRegion bound_;
  SymbolValues sizes_;
  Extents tile_counts_;
  std::int64_t tiles_ = 0;
  std::int64_t tasks_ = 0;
};

}  // namespace normrun::cpu
