// Every instruction that is not plain C++. Tests swap this one header for a twin that runs on the host.
#pragma once

#define NORMRUN_KERNEL(name, threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks) name
#define NORMRUN_INLINE __attribute__((always_inline))
#define NORMRUN_HAS_FLOAT8 (__CUDA_ARCH__ >= 890)
#ifdef __CUDA_ARCH_SPECIFIC__
#define NORMRUN_HAS_FLOAT4 (__CUDA_ARCH__ >= 1000)
#else
#define NORMRUN_HAS_FLOAT4 0
#endif

namespace normrun {

using Word = unsigned;

// Threads and shared memory

NORMRUN_INLINE inline int thread_index() { return threadIdx.x; }
NORMRUN_INLINE inline int block_index() { return blockIdx.x; }
NORMRUN_INLINE inline void assume(bool fact) { __builtin_assume(fact); }
NORMRUN_INLINE inline void sync_block() { __syncthreads(); }
NORMRUN_INLINE inline void sync_warp() { asm volatile("bar.warp.sync -1;" ::: "memory"); }

NORMRUN_INLINE inline char* shared_memory() {
  extern __shared__ __align__(16) char bytes[];
  return bytes;
}

NORMRUN_INLINE inline Word shared_address(const void* pointer) {
  return static_cast<Word>(__cvta_generic_to_shared(pointer));
}

/// `value` as another lane of the warp holds it. The lane counts modulo 32.
NORMRUN_INLINE inline Word shuffle(Word value, int lane) {
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(lane));
  return value;
}

NORMRUN_INLINE inline Word shuffle_xor(Word value, int mask) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(mask));
  return value;
}

/// The lanes of the warp that hold the same value as this one, and the lanes for which `condition` holds. A bit each.
NORMRUN_INLINE inline Word match_any(long long value) {
  Word lanes;
  asm volatile("match.any.sync.b64 %0, %1, -1;" : "=r"(lanes) : "l"(value));
  return lanes;
}

NORMRUN_INLINE inline Word ballot(bool condition) {
  Word lanes;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }"
               : "=r"(lanes)
               : "r"(int{condition}));
  return lanes;
}

NORMRUN_INLINE inline void shared_atomic_max(int* shared, int value) {
  asm volatile("red.shared.max.s32 [%0], %1;" ::"r"(shared_address(shared)), "r"(value) : "memory");
}

/// Programmatic dependent launch: waits for the writes of the kernel before.
NORMRUN_INLINE inline void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel start up. Call it after `pdl_wait`, or the next kernel could overtake the one before. Other
/// libraries' kernels read its results without waiting.
NORMRUN_INLINE inline void pdl_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Global memory

/// Room for the longest vector. A load that its guards rule out reads these, and so needs no path of its own.
__device__ __align__(16) Word zero_words[16];

template <int Bytes>
NORMRUN_INLINE inline void load_words(Word* to, const void* from) {
  if constexpr (Bytes == 16) {
    asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from)
                 : "memory");
  } else if constexpr (Bytes == 8) {
    asm volatile("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from) : "memory");
  } else {
    asm volatile("ld.global.b32 %0, [%1];" : "=r"(to[0]) : "l"(from) : "memory");
  }
}

/// With `EvictFirst`, L2 drops these bytes before any others.
template <int Bytes, bool EvictFirst>
NORMRUN_INLINE inline void store_words(void* to, const Word* from) {
  if constexpr (Bytes == 16 && EvictFirst) {
    asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(from[0]), "r"(from[1]), "r"(from[2]),
                 "r"(from[3])
                 : "memory");
  } else if constexpr (Bytes == 16) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(from[0]), "r"(from[1]), "r"(from[2]),
                 "r"(from[3])
                 : "memory");
  } else if constexpr (Bytes == 8) {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(from[0]), "r"(from[1]) : "memory");
  } else {
    asm volatile("st.global.b32 [%0], %1;" ::"l"(to), "r"(from[0]) : "memory");
  }
}

/// This cp.async takes no L2 cache hint, since ptxas 13.0 emits an illegal instruction for one in some kernels. It
/// takes no src-size either, since compute-sanitizer would still count all `Bytes` as read.
template <int Bytes>
NORMRUN_INLINE inline void cp_async(void* shared, const void* global) {
  if constexpr (Bytes < 16) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(shared)), "l"(global), "n"(Bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global) : "memory");
  }
}

NORMRUN_INLINE inline void prefetch_l2(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

NORMRUN_INLINE inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all of this thread's committed groups of copies but the latest `Pending`.
template <int Pending>
NORMRUN_INLINE inline void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

NORMRUN_INLINE inline void atomic_increment(Word* counter) {
  asm volatile("red.relaxed.gpu.global.add.u32 [%0], 1;" ::"l"(counter));
}

// Blocks of a cooperative launch

/// An atomic 16-byte store. A reader must use all four words, or ptxas splits its load.
NORMRUN_INLINE inline void store_packet(void* to, const Word* from) {
  asm volatile(
      "{ .reg .b64 a, b; .reg .b128 p; mov.b64 a, {%1, %2}; mov.b64 b, {%3, %4}; mov.b128 p, {a, b};"
      "  st.relaxed.gpu.global.b128 [%0], p; }" ::"l"(to),
      "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
      : "memory");
}

NORMRUN_INLINE inline void load_packet(Word* to, const void* from) {
  asm volatile(
      "{ .reg .b64 a, b; .reg .b128 p; ld.relaxed.gpu.global.b128 p, [%4];"
      "  mov.b128 {a, b}, p; mov.b64 {%0, %1}, a; mov.b64 {%2, %3}, b; }"
      : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
      : "l"(from)
      : "memory");
}

/// For every loop that spins on another block.
NORMRUN_INLINE inline void backoff() { asm volatile("nanosleep.u32 32;"); }

NORMRUN_INLINE inline void sleep_cycles(Word cycles) {
  for (const Word start = clock(); static_cast<Word>(clock()) - start < cycles;) backoff();
}

/// The counter that the driver gives a cooperative launch. Its top bit flips when all blocks have arrived.
/// Cooperative groups use the same one, but their header would take longer to compile than the kernel.
NORMRUN_INLINE inline Word* grid_counter() {
  Word* workspace;
  asm("{ .reg .b32 high, low; mov.u32 high, %%envreg1; mov.u32 low, %%envreg2; mov.b64 %0, {low, high}; }"
      : "=l"(workspace));
  return workspace + 1;
}

/// One thread of each block calls this, and later `grid_wait` with the result.
NORMRUN_INLINE inline Word grid_arrive() {
  const Word share = blockIdx.x == 0 ? 0x80000000U - (gridDim.x - 1) : 1;
  Word before;
  asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(before) : "l"(grid_counter()), "r"(share) : "memory");
  return before;
}

NORMRUN_INLINE inline void grid_wait(Word before) {
  for (Word now = before; (now ^ before) >> 31 == 0;) {
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(grid_counter()) : "memory");
  }
}

// Blocks of a cluster. An mbarrier completes a phase when the bytes that it expects have arrived.

using Mbarrier = unsigned long long;

NORMRUN_INLINE inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
NORMRUN_INLINE inline void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

NORMRUN_INLINE inline void mbarrier_init(Mbarrier* barrier, int arrivals = 1) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

NORMRUN_INLINE inline void mbarrier_expect_tx(Mbarrier* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

/// Writes `word` to `slot` in the shared memory of the cluster's block `block`, and counts it at that block's barrier.
NORMRUN_INLINE inline void st_async(Word* slot, Mbarrier* barrier, int block, Word word) {
  asm volatile(
      "{ .reg .b32 to, mbar; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 mbar, %1, %2;"
      "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %3, [mbar]; }" ::"r"(
          shared_address(slot)),
      "r"(shared_address(barrier)), "r"(block), "r"(word)
      : "memory");
}

/// Waits for that phase, counted from 0. Other blocks release their words at cluster scope, so the wait must
/// acquire at that scope. PTX 8.6 can limit this to shared memory, which spares the L1 cache an invalidation.
NORMRUN_INLINE inline void mbarrier_wait(Mbarrier* barrier, Word phase) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define NORMRUN_TRY_WAIT "mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64"
#define NORMRUN_ACQUIRE "fence.acquire.sync_restrict::shared::cluster.cluster;"
#else
#define NORMRUN_TRY_WAIT "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64"
#define NORMRUN_ACQUIRE ""
#endif
  for (Word is_complete = 0; is_complete == 0;) {
    asm volatile("{ .reg .pred p; " NORMRUN_TRY_WAIT " p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(is_complete)
                 : "r"(shared_address(barrier)), "r"(phase & 1)
                 : "memory");
  }
  asm volatile(NORMRUN_ACQUIRE ::: "memory");
}

// Conversions, in pairs. The first value takes the low bits.

NORMRUN_INLINE inline void widen_float16(Word pair, float& first, float& second) {
  asm("{ .reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
      : "=f"(first), "=f"(second)
      : "r"(pair));
}

NORMRUN_INLINE inline Word narrow_float16(float first, float second) {
  Word pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

NORMRUN_INLINE inline Word narrow_bfloat16(float first, float second) {
  Word pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

#if NORMRUN_HAS_FLOAT8
template <int FractionBits>
NORMRUN_INLINE inline Word narrow_float8(float first, float second) {
  unsigned short pair;
  if constexpr (FractionBits == 3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  }
  return pair;
}

NORMRUN_INLINE inline void widen_float8_e4m3(Word pair, float& first, float& second) {
  Word halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<unsigned short>(pair)));
  widen_float16(halves, first, second);
}
#endif

#if NORMRUN_HAS_FLOAT4
/// NaN gives 0.
NORMRUN_INLINE inline Word narrow_float4(float first, float second) {
  Word pair;
  asm("{ .reg .b8 codes; cvt.rn.satfinite.e2m1x2.f32 codes, %2, %1; cvt.u32.u8 %0, codes; }"
      : "=r"(pair)
      : "f"(first == first ? first : 0), "f"(second == second ? second : 0));
  return pair;
}
#endif

// Arithmetic

/// Adds a 16 by 16 matrix times a 16 by 8 one to `sums`, on tensor cores. All three are spread over the warp's lanes.
template <bool IsBfloat16>
NORMRUN_INLINE inline void mma(float (&sums)[4], const Word (&a)[4], const Word (&b)[2]) {
#define NORMRUN_MMA(type)                                                             \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (IsBfloat16) {
    NORMRUN_MMA("bf16");
  } else {
    NORMRUN_MMA("f16");
  }
}

/// a * b + c on pairs of bfloat16, rounded once.
NORMRUN_INLINE inline Word fma_bfloat16(Word a, Word b, Word c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

/// One instruction. On a warp-uniform condition, a plain `?:` compiles to two moves.
NORMRUN_INLINE inline Word select(bool condition, Word first, Word second) {
  asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; selp.b32 %0, %0, %1, p; }"
      : "+r"(first)
      : "r"(second), "r"(int{condition}));
  return first;
}

/// Picks four of the 8 bytes of `high:low`, one for each hexadecimal digit of `choice`.
NORMRUN_INLINE inline Word permute_bytes(Word low, Word high, Word choice) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(choice));
  return low;
}

/// The low word of `high:low` shifted right by `bits` modulo 32.
NORMRUN_INLINE inline Word funnel_right(Word low, Word high, int bits) {
  asm("shf.r.wrap.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(bits));
  return low;
}

NORMRUN_INLINE inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

NORMRUN_INLINE inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Clamps to [0, 1], and NaN gives 0. The instruction before it does this for free.
NORMRUN_INLINE inline float saturate(float x) { return __saturatef(x); }

NORMRUN_INLINE inline float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

NORMRUN_INLINE inline float min_or_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

}  // namespace normrun
