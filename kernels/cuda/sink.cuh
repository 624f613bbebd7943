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
      if (at.live && chosen_(at)) base_[offset_(at)] = narrow_one<T>(lane_of(values, 0));
    } else if constexpr (Lies == Pattern::scattered) {
      scatter(at, narrow<T, elements>(values));
    } else if constexpr (Lies == Pattern::shifted && wide_build) {
      store_shifted(at, narrow<T, elements>(values));
    } else if (at.live && chosen_(at)) {
      // A walk with a resident part counts on L2 for its inputs.
      store_vector<Config::queue_steps != 0>(base_ + offset_(at), narrow<T, elements>(values), at.count);
    }
  }

 private:
  static constexpr int elements = Config::vector;
  using Vector = Bits<T, elements>;

  NORMRUN_INLINE void scatter(const Position<Index>& at, const Vector& bits) const {
    Place<Index> place = at;
#pragma unroll
    for (int index = 0; index < elements; ++index, ++(Config::has_columns ? place.column : place.walk)) {
      if (at.live && index < at.count && chosen_(place)) base_[offset_(place)] = bits.get(index);
    }
  }

  /// A thread writes the aligned vector made of its neighbour's tail and its own head. What no such vector
  /// covers, at the ends of the warp's piece of the row, goes an element at a time.
  NORMRUN_INLINE void store_shifted(const Position<Index>& at, const Vector& own) const {
    constexpr int neighbours = lesser(Config::walkers, 32);
    const int rank = thread_index() % neighbours;
    Vector before;
#pragma unroll
    for (int word = 0; word < Vector::words; ++word) before.word[word] = shuffle(own.word[word], thread_index() + 31);
    if (!at.live || !chosen_(at)) return;

    const int shift = offset_(Place<Index>{at.batch, 0, 0}) & (elements - 1);
    T* const to = base_ + offset_(at);
    if (shift == 0) return store_vector(to, own, at.count);
    const int head = elements - shift;
    const bool writes_head = rank > 0 && at.count >= head;
    const bool tail_is_taken = rank + 1 < neighbours && length_ - at.walk - elements >= head;
    if (writes_head) store_vector(to - shift, window(before, own, head), elements);
    const unsigned head_mask = (1U << head) - 1;
    const unsigned left = ((writes_head ? 0 : head_mask) | (tail_is_taken ? 0 : ~head_mask)) & ((1U << at.count) - 1);
#pragma unroll
    for (int index = 0; index < elements; ++index) {
      if ((left >> index & 1) != 0) to[index] = own.get(index);
    }
  }

  T* base_;
  Offset offset_;
  Chosen chosen_;
  Index length_;
};

}  // namespace normrun
