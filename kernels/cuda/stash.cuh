#pragma once

#include "pack.cuh"

namespace normrun {

/// A copy in registers of a thread's first `Count` slots of shared memory, which lie `Stride` slots apart. Registers
/// cannot be indexed by a variable, so all of them move at once.
template <class Slot, int Count, int Stride>
struct Stash {
  NORMRUN_INLINE void save(const Slot* first) {
#pragma unroll
    for (int index = 0; index < Count; ++index) saved[index] = first[index * Stride];
  }

  NORMRUN_INLINE void restore(Slot* first) const {
#pragma unroll
    for (int index = 0; index < Count; ++index) first[index * Stride] = saved[index];
  }

  Slot saved[max_of(Count, 1)];
};

}  // namespace normrun
