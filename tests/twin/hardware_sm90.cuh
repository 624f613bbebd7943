// The host twin of kernels/cuda/hardware_sm90.cuh. Copies and products end at once, so it finds wrong indices and
// deadlocks, but no read before a wait.
#pragma once

#include "hardware.cuh"

#define NORMRUN_GRID_CONSTANT

namespace normrun {

using TensorMap = twin::TensorMap;
using Descriptor = unsigned long long;

inline char* swizzle_aligned_shared_memory() { return shared_memory(); }
inline void sync_warpgroup(int /*barrier*/) { machine->sync_warpgroup(); }
inline void fence_async_proxy() {}
template <int Count>
inline void lower_registers() {}
template <int Count>
inline void raise_registers() {}

inline void wgmma_begin() {}
/// A real warp runs its wgmma for all lanes at once.
inline void wgmma_commit() { sync_warp(); }
template <int Pending>
inline void wgmma_wait() {}
inline void pin(float& /*sum*/) {}

inline void mbarrier_arrive(Mbarrier* barrier) { barrier->add(1, 0); }
inline void mbarrier_arrive_in(Mbarrier* barrier, int block) { in_block(barrier, block)->add(1, 0); }
inline void mbarrier_wait_in_block(Mbarrier* barrier, Word parity) { mbarrier_wait(barrier, parity); }

inline unsigned short& swizzled_element(char* memory, long offset) {
  return *reinterpret_cast<unsigned short*>(memory + (offset ^ (offset >> 7 & 7) << 4));
}

template <int Rank, int Blocks>
inline void tma_load(void* shared, const TensorMap& map, Mbarrier* barrier, int first, int last) {
  int elements = 1;
  for (int axis = 0; axis < Rank; ++axis) elements *= map.box[axis];
  for (int block = 0; block < Blocks; ++block) {
    char* const memory = machine->shared_memory(Blocks > 1 ? block : -1);
    for (int index = 0; index < elements; ++index) {
      long long offset = 0;
      bool is_inside = true;
      for (int axis = 0, rest = index; axis < Rank; rest /= map.box[axis++]) {
        const int coordinate = rest % map.box[axis] + (axis == 0 ? first : axis == Rank - 1 ? last : 0);
        is_inside = is_inside && coordinate < map.extents[axis];
        offset += coordinate * map.strides[axis];
      }
      swizzled_element(memory, static_cast<char*>(shared) - shared_memory() + 2 * index) =
          is_inside ? map.base[offset] : 0;
    }
    (Blocks > 1 ? in_block(barrier, block) : barrier)->add(0, -2 * elements);
  }
}

inline Descriptor descriptor_of(const void* shared) {
  return (static_cast<const char*>(shared) - shared_memory()) / 16;
}

template <bool IsBfloat16, bool IsAcrossDepth, int Count>
inline void wgmma(float (&sums)[Count], Descriptor a, Descriptor b, bool adds) {
  char* const memory = shared_memory();
  const auto element = [&](long offset) {
    const unsigned short code = swizzled_element(memory, offset);
    return IsBfloat16 ? __builtin_bit_cast(float, Word{code} << 16) : twin_widen_float16(code);
  };
  const int thread = thread_index() % 128;
  for (int index = 0; index < Count && !adds; ++index) sums[index] = 0;
  for (int k = 0; k < 16; ++k) {
    const long upper = 16 * a + (thread / 32 * 16 + thread % 32 / 4) * 128 + 2 * k;
    const float rows[2] = {element(upper), element(upper + 8 * 128)};
    for (int index = 0; index < Count / 2; ++index) {
      const int column = index / 2 * 8 + thread % 4 * 2 + index % 2;
      const float weight =
          element(16 * b + (IsAcrossDepth ? column / 64 * 8192 + k * 128 + column % 64 * 2 : column * 128 + 2 * k));
      sums[index / 2 * 4 + index % 2] += rows[0] * weight;
      sums[index / 2 * 4 + index % 2 + 2] += rows[1] * weight;
    }
  }
}

}  // namespace normrun
