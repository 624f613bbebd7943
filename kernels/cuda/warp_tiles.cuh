// Full-size tensors under the interleaved staging. A warp moves its tile between global and shared memory as aligned
// vectors, and its threads take single elements from there.
#pragma once

#include "access.cuh"
#include "interleaved_map.cuh"

namespace normrun {

/// A tile in shared memory, laid out from the start of the cache line in which it begins.
template <class Config, class T>
struct SharedTile {
  using Index = typename Config::Index;
  using Vector = RawVector<T, Config::vector>;
  static constexpr int line = vectors_per_cache_line * Config::vector;
  static constexpr int capacity = warp_tile_capacity(Config::elements_per_thread, Config::vector);

  /// `memory` is the byte offset of the block's tiles, of which each warp has one for each stage.
  NORMRUN_INLINE SharedTile(int memory, int stage, Index offset, int size)
      : elements(reinterpret_cast<T*>(shared_memory() + memory) +
                 (stage * (Config::threads / 32) + unsigned_div(thread_index(), 32)) * capacity),
        origin(offset & -Index{line}),
        first(static_cast<int>(offset - origin)),
        end(first + size) {}

  /// The constant part is added to the pointer separately, so that it becomes the instruction's immediate offset.
  NORMRUN_INLINE T& element(const Position<Index>& at, int lane) const {
    T* const own = elements + (first + at.warp_tile.own);
    return own[(at.step * Config::vector + lane) * ThreadMap<Config>::lane_stride];
  }

  /// Divides the whole vectors between elements `low` and `high` among the warp's threads. `action` gets each vector's
  /// address in the tensor, and its slot in the tile.
  template <class Element, class Action>
  NORMRUN_INLINE void for_each_vector(Element* base, int low, int high, Action action) const {
    const int own = modulo(thread_index(), 32) * Config::vector;
    Element* const global = base + (origin + own);
    Vector* const shared = reinterpret_cast<Vector*>(elements + own);
#pragma unroll
    for (int turn = 0; turn < capacity; turn += 32 * Config::vector) {
      if ((turn != 0 || own >= low) && turn + Config::vector <= high - own)
        action(global + turn, shared[turn / Config::vector]);
    }
  }

  T* elements;
  /// The offset in the tensor of `elements[0]`.
  Index origin;
  int first;
  int end;
};

template <class Config, class T, class Offset>
class WarpTileReader {
 public:
  using Index = typename Config::Index;
  static constexpr Storage storage = Storage::shared;

  /// `ring` is the byte offset of its stages. The tensor has `span` elements.
  NORMRUN_INLINE WarpTileReader(const T* base, Offset offset, int ring, Index span)
      : base_(base), offset_(offset), ring_(ring), span_(span) {}

  /// The first step requests the whole tile. All threads of a warp must call it together.
  NORMRUN_INLINE void request(const Position<Index>& at, int row) const {
    if (at.step != 0 || at.warp_tile.size <= 0) return;
    const SharedTile<Config, T> warp_tile = staged(at, row);
    sync_warp();
    int copied = warp_tile.first;
    if constexpr (aligned_build) {
      copied = static_cast<int>(min_of<Index>(warp_tile.end + elements - 1, span_ - warp_tile.origin)) & -elements;
      warp_tile.for_each_vector(base_, warp_tile.first & -elements, copied, [](const T* from, auto& to) NORMRUN_INLINE {
        cp_async<sizeof(T) * elements>(&to, from);
      });
    }
    // Of an aligned tensor, only its very last elements are left.
#pragma unroll(aligned_build ? 1 : 8)
    for (int index = copied + modulo(thread_index(), 32); index < warp_tile.end; index += 32)
      warp_tile.elements[index] = base_[warp_tile.origin + index];
  }

  /// All threads of a warp must call it together.
  NORMRUN_INLINE void take(const Position<Index>& at, int row) {
    if (at.step == 0) sync_warp();
#pragma unroll
    for (int lane = 0; lane < elements; ++lane) {
      const bool exists = lane < InterleavedMap<Config>::lanes_at(at.step);
      values_[at.slot].lane[lane] = exists ? widen_one(staged(at, row).element(at, lane)) : 0;
    }
  }

  NORMRUN_INLINE auto operator[](const Position<Index>& at) const { return values_[at.slot]; }

 private:
  static constexpr int elements = Config::vector;

  NORMRUN_INLINE SharedTile<Config, T> staged(const Position<Index>& at, int row) const {
    return {ring_, unsigned_div(row - at.step, Config::steps), offset_(at.warp_tile.start), at.warp_tile.size};
  }

  const T* base_;
  Offset offset_;
  int ring_;
  Index span_;
  /// Lanes past the loop's end hold stale shared memory. Nothing computed from them is summed or stored.
  Pack<ComputeType<T>, elements> values_[Config::unroll];
};

template <class Config, class T, class Offset>
class WarpTileWriter {
 public:
  using Index = typename Config::Index;

  /// `memory` is the byte offset of its tiles.
  NORMRUN_INLINE WarpTileWriter(T* base, Offset offset, int memory) : base_(base), offset_(offset), memory_(memory) {}

  /// The last step writes the whole tile. All threads of a warp must call it together.
  template <class Values>
  NORMRUN_INLINE void store(const Position<Index>& at, const Values& values) const {
    const SharedTile<Config, T> warp_tile(memory_, 0, offset_(at.warp_tile.start), at.warp_tile.size);
    const RawVector<T, elements> bits = narrow<T, elements>(values);
    if (at.step == 0) sync_warp();
#pragma unroll
    for (int lane = 0; lane < InterleavedMap<Config>::lanes_at(at.step); ++lane) {
      // Past its row's end, a thread would write into the next row, if the tile has one.
      if (Config::reduce_threads >= 32 || (at.inside && lane < at.count)) warp_tile.element(at, lane) = bits.get(lane);
    }
    if (at.step + 1 == Config::steps && at.warp_tile.size > 0) write(warp_tile);
  }

 private:
  static constexpr int elements = Config::vector;

  /// The few elements before the first whole vector and after the last take a thread each.
  NORMRUN_INLINE void write(const SharedTile<Config, T>& warp_tile) const {
    sync_warp();
    warp_tile.for_each_vector(base_, warp_tile.first, warp_tile.end, [](T* to, auto bits) NORMRUN_INLINE {
      store_vector<Config::persistent>(to, bits, elements);
    });
    const int edge = modulo(thread_index(), 32);
    const int head = -warp_tile.first & (elements - 1);
    const int index = edge < head ? warp_tile.first + edge : (warp_tile.end & -elements) + edge - head;
    if (index < warp_tile.end && (edge < head || index >= warp_tile.first + head))
      base_[warp_tile.origin + index] = warp_tile.elements[index];
  }

  T* base_;
  Offset offset_;
  int memory_;
};

}  // namespace normrun
