// The host twin of kernels/cuda/hardware.cuh. With it, the generated CUDA source compiles as plain C++.
#pragma once

#include "machine.hpp"

#define NORMRUN_KERNEL(name, threads, blocks)                                     \
  static void name(Arguments args);                                               \
  extern "C" void twin_entry(const twin::Machine* given, const void* arguments) { \
    normrun::machine = given;                                                     \
    name(*static_cast<const Arguments*>(arguments));                              \
  }                                                                               \
  static void name
#define NORMRUN_INLINE
#define NORMRUN_HAS_FLOAT8 0
#define NORMRUN_HAS_FLOAT4 0

#define TWIN_MATH(name)                                         \
  static float name(float x) { return __builtin_##name##f(x); } \
  static double name(double x) { return __builtin_##name(x); }
TWIN_MATH(fabs)
TWIN_MATH(sqrt)
TWIN_MATH(exp)
TWIN_MATH(log)
TWIN_MATH(log1p)
TWIN_MATH(exp2)
TWIN_MATH(log2)
TWIN_MATH(sin)
TWIN_MATH(cos)
TWIN_MATH(rint)
TWIN_MATH(floor)
TWIN_MATH(ceil)
TWIN_MATH(erf)
TWIN_MATH(tanh)
static float rsqrt(float x) { return 1 / sqrt(x); }
static double rsqrt(double x) { return 1 / sqrt(x); }
static float pow(float a, float b) { return __builtin_powf(a, b); }
static double pow(double a, double b) { return __builtin_pow(a, b); }
static float fmod(float a, float b) { return __builtin_fmodf(a, b); }
static double fmod(double a, double b) { return __builtin_fmod(a, b); }
static float copysign(float a, float b) { return __builtin_copysignf(a, b); }
static double copysign(double a, double b) { return __builtin_copysign(a, b); }
static float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

namespace normrun {

using Word = unsigned;

static const twin::Machine* machine;

inline int thread_index() { return machine->thread_index(); }
inline int block_index() { return machine->block_index(); }
inline void sync_block() { machine->sync_block(); }
inline char* shared_memory() { return machine->shared_memory(-1); }
inline Word shuffle(Word value, int lane) { return machine->exchange(&value, 1)[lane & 31]; }
inline Word shuffle_xor(Word value, int mask) { return shuffle(value, thread_index() ^ mask); }
inline void sync_warp() { shuffle(0, 0); }
inline void pdl_wait() {}
inline void pdl_launch() {}
inline void shared_atomic_max(int* shared, int value) { *shared = *shared < value ? value : *shared; }

inline Word ballot(bool condition) {
  Word lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= shuffle(condition, lane) << lane;
  return lanes;
}

inline Word match_any(long long value) {
  Word lanes = 0;
  for (int lane = 0; lane < 32; ++lane) {
    const unsigned long long low = shuffle(value, lane);
    lanes |= Word{(low | static_cast<unsigned long long>(shuffle(value >> 32, lane)) << 32) == value} << lane;
  }
  return lanes;
}

inline void assume(bool fact) {
  if (!fact) machine->fault("an assumption is false");
}

alignas(16) inline Word zero_words[16];

template <int Bytes>
inline void move_aligned(void* to, const void* from, const void* in_memory) {
  if (reinterpret_cast<unsigned long>(in_memory) % Bytes != 0) machine->fault("a misaligned access");
  __builtin_memcpy(to, from, Bytes);
}

template <int Bytes>
inline void load_words(Word* to, const void* from) {
  move_aligned<Bytes>(to, from, from);
}

template <int Bytes, bool EvictFirst>
inline void store_words(void* to, const Word* from) {
  move_aligned<Bytes>(to, from, to);
}

template <int Bytes>
inline void cp_async(void* shared, const void* global) {
  machine->copy_async(shared, global, Bytes);
}

inline void prefetch_l2(const void* /*global*/) {}
inline void cp_async_commit() { machine->commit_copies(); }

template <int Pending>
inline void cp_async_wait() {
  machine->wait_copies(Pending);
}

inline void atomic_increment(Word* counter) { ++*counter; }
inline void store_packet(void* to, const Word* from) { move_aligned<16>(to, from, to); }
inline void load_packet(Word* to, const void* from) { move_aligned<16>(to, from, from); }
inline void backoff() { machine->yield(); }
inline void sleep_cycles(Word /*cycles*/) {}
inline void grid_wait(Word /*before*/) { machine->await_arrivals(true); }

inline Word grid_arrive() {
  machine->arrive(true);
  return 0;
}

struct Mbarrier {
  unsigned char phase;
  unsigned char arrivals;
  short arrivals_due;
  int bytes_due;

  void add(int arrived, int bytes) {
    arrivals_due -= arrived;
    bytes_due += bytes;
    if (arrivals_due == 0 && bytes_due == 0) *this = {static_cast<unsigned char>(phase + 1), arrivals, arrivals, 0};
    machine->note_progress();
  }
};

/// The same place in the shared memory of the cluster's block `block`.
template <class T>
inline T* in_block(T* own, int block) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(own) + (machine->shared_memory(block) - shared_memory()));
}

inline void cluster_arrive() { machine->arrive(false); }
inline void cluster_wait() { machine->await_arrivals(false); }

inline void mbarrier_init(Mbarrier* barrier, int arrivals = 1) {
  *barrier = {0, static_cast<unsigned char>(arrivals), static_cast<short>(arrivals), 0};
}

inline void mbarrier_expect_tx(Mbarrier* barrier, int bytes) { barrier->add(1, bytes); }

inline void st_async(Word* slot, Mbarrier* barrier, int block, Word word) {
  *in_block(slot, block) = word;
  in_block(barrier, block)->add(0, -4);
}

inline void mbarrier_wait(Mbarrier* barrier, Word phase) {
  while (((barrier->phase ^ phase) & 1) == 0) backoff();
}

}  // namespace normrun

// The runtime's own conversions stand in for the GPU's.
extern "C" float twin_widen_float16(unsigned short code);
extern "C" unsigned short twin_narrow(float value, bool brain);

namespace normrun {

inline void widen_float16(Word pair, float& first, float& second) {
  first = twin_widen_float16(pair);
  second = twin_widen_float16(pair >> 16);
}

inline Word narrow_float16(float first, float second) {
  return twin_narrow(first, false) | Word{twin_narrow(second, false)} << 16;
}
inline Word narrow_bfloat16(float first, float second) {
  return twin_narrow(first, true) | Word{twin_narrow(second, true)} << 16;
}

/// Kernels use it for one product or one sum, which rounding to float32 first does not change.
inline Word fma_bfloat16(Word a, Word b, Word c) {
  const auto half = [&](int shift) {
    const auto widened = [&](Word pair) { return __builtin_bit_cast(float, pair >> shift << 16); };
    return __builtin_fmaf(widened(a), widened(b), widened(c));
  };
  return narrow_bfloat16(half(0), half(16));
}

/// The lane 4g + t holds the elements 2t and 2t + 1 of a's rows g and g + 8 and of b's column g, and those 8 further
/// on.
template <bool IsBfloat16>
inline void mma(float (&sums)[4], const Word (&a)[4], const Word (&b)[2]) {
  const Word own[6] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  const Word* const all = machine->exchange(own, 6);
  const auto element = [&](int line, int k, int word) {
    const unsigned short code = all[(4 * line + k % 8 / 2) * 6 + word] >> k % 2 * 16;
    return IsBfloat16 ? __builtin_bit_cast(float, Word{code} << 16) : twin_widen_float16(code);
  };
  const int lane = thread_index() % 32;
  for (int index = 0; index < 4; ++index) {
    for (int k = 0; k < 16; ++k)
      sums[index] += element(lane / 4, k, index / 2 + k / 8 * 2) * element(lane % 4 * 2 + index % 2, k, 4 + k / 8);
  }
}

inline Word select(bool condition, Word first, Word second) { return condition ? first : second; }
inline Word permute_bytes(Word low, Word high, Word choice) {
  Word result = 0;
  for (int byte = 0; byte < 4; ++byte)
    result |= ((static_cast<unsigned long long>(high) << 32 | low) >> 8 * (choice >> 4 * byte & 7) & 0xff) << 8 * byte;
  return result;
}
inline Word funnel_right(Word low, Word high, int bits) {
  return (static_cast<unsigned long long>(high) << 32 | low) >> (bits & 31);
}
inline float fast_reciprocal(float x) { return 1 / x; }
inline float fast_exp2(float x) { return __builtin_exp2f(x); }
inline float saturate(float x) { return x > 0 ? x < 1 ? x : 1 : 0; }
inline float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float min_or_nan(float a, float b) { return a < b || a != a ? a : b; }

}  // namespace normrun
