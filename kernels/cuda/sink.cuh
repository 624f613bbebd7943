// Tensors that a kernel writes along the walk.
#pragma once

#include "access.cuh"
#include "position.cuh"

namespace normrun {

/// `Chosen` picks one writer among the threads that hold the same element of a tensor smaller than the region.
template <class Config, class T, Pattern Lies, class Offset, class Chosen>
class Sink {
 public:
  using Index = typename Config::Index;

  NORMRUN_INLINE Sink(T* base, Offset offset, Chosen chosen, Index length)
      : base_(base), offset_(offset), chosen_(chosen), length_(length) {}

  /// All threads of a warp must call it together.
  template <class Values>
  NORMRUN_INLINE void store(const Position<Index>& at, const Values& values) const {
    if constexpr (Lies == Pattern::uniform) {
      if (at.live() && chosen_(at)) base_[offset_(at)] = narrow_one<T>(lane_of(values, 0));
    } else if constexpr (Lies == Pattern::scattered) {
      scatter(at, narrow<T, elements>(values));
    } else if constexpr (Lies == Pattern::shifted && wide_build) {
      store_shifted(at, narrow<T, elements>(values));
    } else if (at.live() && chosen_(at)) {
      // A block that walks on has better uses for L2: inputs to read again, and partials.
      store_vector<Config::queue_steps != 0 || Config::loops>(base_ + offset_(at), narrow<T, elements>(values),
                                                              at.count);
    }
  }

 private:
  static constexpr int elements = Config::vector;
  using Vector = Bits<T, elements>;

  NORMRUN_INLINE void scatter(const Position<Index>& at, const Vector& bits) const {
#pragma unroll
    for (int index = 0; index < elements; ++index) {
      const Place<Index> place = Cursor<Config>::place_of(at, index);
      if (at.live() && index < at.count && chosen_(place)) base_[offset_(place)] = bits.get(index);
    }
  }

  /// Neighbours lay their piece of the row out in shared memory, and cut aligned vectors from it. The few elements
  /// before the first and after the last take a thread each.
  NORMRUN_INLINE void store_shifted(const Position<Index>& at, const Vector& own) const {
    constexpr int neighbours = Cursor<Config>::neighbours;
    const int rank = modulo(thread_index(), neighbours);
    Vector* const piece =
        reinterpret_cast<Vector*>(shared_memory() + Config::shifting_offset + (thread_index() - rank) * 16);
    sync_warp();
    piece[rank] = own;
    sync_warp();

    const Index start = at.walk - rank * elements;
    const int size = Cursor<Config>::is_surely_inside(at.step) ? neighbours * elements
                                                               : lesser<Index>(length_ - start, neighbours * elements);
    if (at.is_spare || size <= 0 || !chosen_(at)) return;
    const Index row = offset_(Place<Index>{at.batch, 0, 0});
    const int head = -row & (elements - 1);
    const int tail_start = head + ((size - head) & -elements);
    T* const to = base_ + (row + start);
    if (const int index = head + rank * elements; index < tail_start)
      store_vector(to + index, window(own, piece[lesser(rank + 1, neighbours - 1)], head), elements);
#pragma unroll
    for (int first = 0; first < 2 * elements; first += neighbours) {
      const int edge = first + rank;
      const int index = edge < head ? edge : edge - head + tail_start;
      if (index < size && (edge < head || size > head)) to[index] = reinterpret_cast<const T*>(piece)[index];
    }
  }

  T* base_;
  Offset offset_;
  Chosen chosen_;
  Index length_;
};

}  // namespace normrun
