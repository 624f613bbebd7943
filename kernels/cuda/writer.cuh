// Tensors that a kernel writes along the loop.
#pragma once

#include "access.cuh"
#include "thread_map.cuh"

namespace normrun {

/// `IsWriter` picks one writer among the threads that hold the same element of a tensor smaller than the region.
template <class Config, class T, AccessPattern Pattern, class Offset, class IsWriter>
class Writer {
 public:
  using Index = typename Config::Index;

  NORMRUN_INLINE Writer(T* base, Offset offset, IsWriter is_writer, Index length)
      : base_(base), offset_(offset), is_writer_(is_writer), length_(length) {}

  /// All threads of a warp must call it together.
  template <class Values>
  NORMRUN_INLINE void store(const Position<Index>& at, const Values& values) const {
    if constexpr (Pattern == AccessPattern::uniform) {
      if (at.live() && is_writer_(at)) base_[offset_(at)] = narrow_one<T>(lane_of(values, 0));
    } else if constexpr (Pattern == AccessPattern::scattered) {
      scatter(at, narrow<T, elements>(values));
    } else if constexpr (Pattern == AccessPattern::shifted && aligned_build) {
      store_shifted(at, narrow<T, elements>(values));
    } else if (at.live() && is_writer_(at)) {
      // Evict-first stores, for kernels that have better uses for L2: inputs to read again, and partials.
      store_vector<Config::staging == StagingKind::resident || Config::persistent>(
          base_ + offset_(at) / packing_of<T>, narrow<T, elements>(values), at.count);
    }
  }

 private:
  static constexpr int elements = Config::vector;
  using Vector = RawVector<T, elements>;
  static_assert(!is_packed<T> || Pattern == AccessPattern::aligned, "two threads would write one byte");

  NORMRUN_INLINE void scatter(const Position<Index>& at, const Vector& bits) const {
#pragma unroll
    for (int index = 0; index < elements; ++index) {
      const Coordinates<Index> place = ThreadMap<Config>::place_of(at, index);
      if (at.live() && index < at.count && is_writer_(place)) base_[offset_(place)] = bits.get(index);
    }
  }

  /// Stores a row that starts unaligned. Adjacent threads write their vectors to shared memory, and read aligned ones
  /// back. The few elements before the first aligned vector and after the last take a thread each.
  NORMRUN_INLINE void store_shifted(const Position<Index>& at, const Vector& own) const {
    constexpr int row_lanes = ThreadMap<Config>::row_lanes;
    const int rank = modulo(thread_index(), row_lanes);
    Vector* const warp_tile =
        reinterpret_cast<Vector*>(shared_memory() + Config::store_offset + (thread_index() - rank) * 16);
    sync_warp();
    warp_tile[rank] = own;
    sync_warp();

    const Index start = at.loop - rank * elements;
    const int size = ThreadMap<Config>::is_surely_inside(at.step)
                         ? row_lanes * elements
                         : min_of<Index>(length_ - start, row_lanes * elements);
    if (at.is_spare || size <= 0 || !is_writer_(at)) return;
    const Index row = offset_(Coordinates<Index>{at.batch, 0, 0});
    const int head = -row & (elements - 1);
    const int tail_start = head + ((size - head) & -elements);
    T* const to = base_ + (row + start);
    if (const int index = head + rank * elements; index < tail_start)
      store_vector(to + index, window(own, warp_tile[min_of(rank + 1, row_lanes - 1)], head), elements);
#pragma unroll
    for (int first = 0; first < 2 * elements; first += row_lanes) {
      const int edge = first + rank;
      const int index = edge < head ? edge : edge - head + tail_start;
      if (index < size && (edge < head || size > head)) to[index] = reinterpret_cast<const T*>(warp_tile)[index];
    }
  }

  T* base_;
  Offset offset_;
  IsWriter is_writer_;
  Index length_;
};

}  // namespace normrun
