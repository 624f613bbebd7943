// Arithmetic that every device must do alike. It is plain C++, and both the host and the kernels include it.
#pragma once

#ifndef NORMRUN_INLINE
#define NORMRUN_INLINE __attribute__((always_inline))
#endif

namespace normrun {

constexpr int blocked_rows = 128;
constexpr int blocked_columns = 4;

/// Where blocked_128x4 puts the element `index` of a matrix with `pitch` columns, a multiple of 4.
template <class Index>
NORMRUN_INLINE constexpr Index blocked_offset(Index index, Index pitch) {
  const Index row = index / pitch;
  const Index column = index - row * pitch;
  return (row >> 7) * blocked_rows * pitch + (column >> 2) * 512 + (row & 31) * 16 + (row >> 5 & 3) * 4 + (column & 3);
}

struct PhiloxWords {
  unsigned word[4];
};

/// Philox4x32-10 (Salmon et al., 2011), with the counter (`position`, `offset`) and the key `seed`, low words first.
NORMRUN_INLINE constexpr PhiloxWords philox(unsigned long long position, unsigned long long offset,
                                            unsigned long long seed) {
  const auto low = [](unsigned long long number) { return static_cast<unsigned>(number); };
  PhiloxWords state{{low(position), low(position >> 32), low(offset), low(offset >> 32)}};
  for (unsigned round = 0; round < 10; ++round) {
    const unsigned long long first = 0xD2511F53ULL * state.word[0];
    const unsigned long long second = 0xCD9E8D57ULL * state.word[2];
    state = {{low(second >> 32) ^ state.word[1] ^ (low(seed) + round * 0x9E3779B9U), low(second),
              low(first >> 32) ^ state.word[3] ^ (low(seed >> 32) + round * 0xBB67AE85U), low(first)}};
  }
  return state;
}

/// A random word's top 24 bits as a fraction in [0, 1), which float32 holds exactly.
NORMRUN_INLINE constexpr float fraction_of(unsigned word) { return static_cast<float>(word >> 8) * 0x1p-24F; }

}  // namespace normrun
