// The instructions of sm_90a that many-row products use. Tests swap this header too.
#pragma once

#include "hardware.cuh"

#define NORMRUN_GRID_CONSTANT __grid_constant__

namespace normrun {

/// What the driver has encoded about a tensor and the boxes that TMA copies from it.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

/// The swizzle of TMA and wgmma repeats every 1024 bytes, counted from address 0.
NORMRUN_INLINE inline char* swizzle_aligned_shared_memory() {
  return shared_memory() + (-shared_address(shared_memory()) & 1023);
}

NORMRUN_INLINE inline void sync_warpgroup(int barrier) { asm volatile("bar.sync %0, 128;" ::"r"(barrier) : "memory"); }

/// Lets TMA and wgmma see this thread's writes to shared memory.
NORMRUN_INLINE inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// A warpgroup gives registers to the block, or takes those that another has given.
template <int Count>
NORMRUN_INLINE inline void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
NORMRUN_INLINE inline void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

NORMRUN_INLINE inline void mbarrier_arrive(Mbarrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/// Arrives at the same barrier of the cluster's block `block`.
NORMRUN_INLINE inline void mbarrier_arrive_in(Mbarrier* barrier, int block) {
  asm volatile(
      "{ .reg .b32 own; mapa.shared::cluster.u32 own, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [own]; }" ::"r"(
          shared_address(barrier)),
      "r"(block)
      : "memory");
}

/// Waits for the phase of this parity. Unlike `mbarrier_wait`, it acquires no other block's ordinary writes.
NORMRUN_INLINE inline void mbarrier_wait_in_block(Mbarrier* barrier, Word parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(
                   shared_address(barrier)),
               "r"(parity)
               : "memory");
}

#define NORMRUN_TMA(rank, multicast) \
  "cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" multicast " [%0], [%1, "
#define NORMRUN_TMA_OPERANDS                                                                     \
  ::"r"(shared_address(shared)), "l"(&map), "r"(shared_address(barrier)), "r"(first), "r"(last), \
      "h"(static_cast<unsigned short>((1 << Blocks) - 1)) : "memory"

/// Starts copying the box at `first` along the map's first axis and `last` along its last, to the same place in
/// `Blocks` blocks of the cluster. Elements outside the tensor become zeros.
template <int Rank, int Blocks>
NORMRUN_INLINE inline void tma_load(void* shared, const TensorMap& map, Mbarrier* barrier, int first, int last) {
  if constexpr (Rank == 2 && Blocks == 1) {
    asm volatile(NORMRUN_TMA("2d", "") "{%3, %4}], [%2];" NORMRUN_TMA_OPERANDS);
  } else if constexpr (Rank == 2) {
    asm volatile(NORMRUN_TMA("2d", ".multicast::cluster") "{%3, %4}], [%2], %5;" NORMRUN_TMA_OPERANDS);
  } else if constexpr (Blocks == 1) {
    asm volatile(NORMRUN_TMA("5d", "") "{%3, 0, 0, 0, %4}], [%2];" NORMRUN_TMA_OPERANDS);
  } else {
    asm volatile(NORMRUN_TMA("5d", ".multicast::cluster") "{%3, 0, 0, 0, %4}], [%2], %5;" NORMRUN_TMA_OPERANDS);
  }
}

/// Tells wgmma of swizzled lines of 128 bytes. Lines across the depth come in panels of 64 by 64 elements. Adding 1 to
/// a descriptor moves it 16 bytes on.
using Descriptor = unsigned long long;

NORMRUN_INLINE inline Descriptor descriptor_of(const void* shared) {
  constexpr Descriptor between_panels = 8192 / 16;
  constexpr Descriptor between_8_lines = 1024 / 16;
  return 1ULL << 62 | between_8_lines << 32 | between_panels << 16 | (shared_address(shared) & 0x3ffff) / 16;
}

NORMRUN_INLINE inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
NORMRUN_INLINE inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
NORMRUN_INLINE inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from reading a sum before the wait that precedes this call.
NORMRUN_INLINE inline void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }

#define NORMRUN_SUMS_4(at) "+f"(sums[at]), "+f"(sums[(at) + 1]), "+f"(sums[(at) + 2]), "+f"(sums[(at) + 3])
#define NORMRUN_SUMS_16(at) \
  NORMRUN_SUMS_4(at), NORMRUN_SUMS_4((at) + 4), NORMRUN_SUMS_4((at) + 8), NORMRUN_SUMS_4((at) + 12)
#define NORMRUN_SUMS_32(at) NORMRUN_SUMS_16(at), NORMRUN_SUMS_16((at) + 16)
#define NORMRUN_TEN(tens)                                                                                           \
  "%" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens "4, %" #tens "5, %" #tens "6, %" #tens "7, %" #tens \
  "8, %" #tens "9, "
#define NORMRUN_THIRTY NORMRUN_TEN() NORMRUN_TEN(1) NORMRUN_TEN(2)
#define NORMRUN_SIXTY NORMRUN_THIRTY NORMRUN_TEN(3) NORMRUN_TEN(4) NORMRUN_TEN(5)
#define NORMRUN_WGMMA_AS(type, columns, sums_text, a_and_b, adds_text, across_text, ...)                    \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " adds_text ", 0; wgmma.mma_async.sync.aligned.m64n" columns \
               "k16.f32." type "." type " {" sums_text "}, " a_and_b ", p, 1, 1, 0, " across_text "; }"     \
               : __VA_ARGS__                                                                                \
               : "l"(a), "l"(b), "r"(int{adds}), "n"(int{IsAcrossDepth}))
#define NORMRUN_WGMMA(...)                 \
  if constexpr (IsBfloat16) {              \
    NORMRUN_WGMMA_AS("bf16", __VA_ARGS__); \
  } else {                                 \
    NORMRUN_WGMMA_AS("f16", __VA_ARGS__);  \
  }

/// Starts a warpgroup's product of 64 rows of `a` with `2 * Count` columns of `b`, over a depth of 16. The lane 4g + t
/// of warp w gets the rows 16w + g and 8 further on: sum 4j + 2r + e is in its row r and the column 8j + 2t + e.
template <bool IsBfloat16, bool IsAcrossDepth, int Count>
NORMRUN_INLINE inline void wgmma(float (&sums)[Count], Descriptor a, Descriptor b, bool adds) {
  if constexpr (Count == 32) {
    NORMRUN_WGMMA("64", NORMRUN_THIRTY "%30, %31", "%32, %33", "%34", "%35", NORMRUN_SUMS_32(0))
  } else if constexpr (Count == 64) {
    NORMRUN_WGMMA("128", NORMRUN_SIXTY "%60, %61, %62, %63", "%64, %65", "%66", "%67", NORMRUN_SUMS_32(0),
                  NORMRUN_SUMS_32(32))
  } else {
    NORMRUN_WGMMA("192", NORMRUN_SIXTY NORMRUN_TEN(6) NORMRUN_TEN(7) NORMRUN_TEN(8) "%90, %91, %92, %93, %94, %95",
                  "%96, %97", "%98", "%99", NORMRUN_SUMS_32(0), NORMRUN_SUMS_32(32), NORMRUN_SUMS_32(64))
  }
}

}  // namespace normrun
