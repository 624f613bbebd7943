#pragma once

#include "backend/executable.hpp"
#include "cpu/worker.hpp"

namespace normrun::cpu {

/// Takes one region over its tiles, on several threads if it is large.
class RegionRunner {
 public:
  RegionRunner(const Recipe& recipe, const Tiling& tiling);

  /// Sets the region's count of partials among the sizes.
  void resize(std::span<std::int64_t> sizes);

  /// `address_of` takes a buffer.
  template <class AddressOf>
  void run(const Call& call, std::span<Worker> workers, AddressOf address_of) {
    for (std::size_t index = 0; index < region_.terms.size(); ++index) {
      if (region_.terms[index].kind == Term::Kind::load)
        bound_.loads[index].memory = address_of(region_.terms[index].access.buffer);
    }
    for (std::size_t index = 0; index < region_.stores.size(); ++index)
      bound_.stores[index].memory = address_of(region_.stores[index].access.buffer);
    run_bound(call, workers);
  }

 private:
  void run_bound(const Call& call, std::span<Worker> workers) const;
  void write_given(const Call& call, std::byte* scratch) const;
  void clear_partials(std::int64_t team) const;
  /// Moves the block to a tile, and returns the axes along which its origin changed.
  AxisSet enter(Block& block, std::int64_t tile) const;
  /// `helpers` share the full sweeps, if the tile is cut into pieces.
  void run_tile(Worker& worker, AxisSet moved, bool is_first, std::span<Worker> helpers) const;
  void run_pieces(const Sweep& sweep, std::span<Worker> workers) const;

  const Region& region_;
  const Tiling& tiling_;
  BoundRegion bound_;
  SymbolValues sizes_;
  Extents tile_counts_;
  std::int64_t tiles_ = 0;
  std::int64_t teams_ = 0;
};

}  // namespace normrun::cpu
