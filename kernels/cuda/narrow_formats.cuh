// Conversions to and from the formats of a byte or less, for those that the hardware lacks.
#pragma once

#include "pack.cuh"

namespace normrun {

#if !NORMRUN_HAS_FLOAT8
template <int FractionBits>
NORMRUN_INLINE inline Word narrow_one_float8(float x) {
  constexpr Word bias = FractionBits == 3 ? 7 : 15;
  constexpr int dropped = 23 - FractionBits;
  const float size = min_of(::fabs(x), FractionBits == 3 ? 448.0F : 57344.0F);
  const Word bits = bit_cast<Word>(size);
  // Rounds to a subnormal: adding a float whose ulp is the smallest subnormal leaves their count in the low bits.
  const Word magic = (127 - bias + dropped + 1) << 23;
  const Word subnormal = bit_cast<Word>(size + bit_cast<float>(magic)) - magic;
  const Word normal = (bits - ((127 - bias) << 23) + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return x != x ? 0x7f : (bits < (128 - bias) << 23 ? subnormal : normal) | (bit_cast<Word>(x) >> 24 & 0x80);
}

template <int FractionBits>
NORMRUN_INLINE inline Word narrow_float8(float first, float second) {
  return narrow_one_float8<FractionBits>(first) | narrow_one_float8<FractionBits>(second) << 8;
}

NORMRUN_INLINE inline void widen_float8_e4m3(Word pair, float& first, float& second) {
  const auto as_float16 = [](Word code) {
    return (code & 0x7f) == 0x7f ? 0x7fff : (code & 0x80) << 8 | (code & 0x7f) << 7;
  };
  widen_float16(as_float16(pair) | as_float16(pair >> 8) << 16, first, second);
  first *= 256;
  second *= 256;
}
#endif

#if !NORMRUN_HAS_FLOAT4
/// NaN gives 0. This uses FMAs, since comparisons and bit operations run at half their rate.
NORMRUN_INLINE inline Word narrow_float4(float first, float second) {
  const auto code = [](float x) {
    // The code rises by 4 up to 2, by 2 more up to 4, and by 1 more up to 6. Adding 2^23 rounds it into the low bits.
    const auto ramp = [&](float start) { return saturate(::fma(::fabs(x), 0.5F, -start / 2)); };
    const bool is_negative = bit_cast<int>(x) <= static_cast<int>(0xff800000);  // From -0 to -inf, and no NaN.
    const float sign = is_negative ? 0x1p23F + 8 : 0x1p23F;
    return bit_cast<Word>(ramp(4) + ::fma(ramp(2), 2.0F, ::fma(ramp(0), 4.0F, sign)));
  };
  return (code(first) + code(second) * 16) & 0xff;
}
#endif

/// As a float32's lowest exponent bits and highest fraction bit, the code's value is only too small by 2^126.
NORMRUN_INLINE inline float widen_float4(Word code) {
  return bit_cast<float>(static_cast<int>(code << 28) >> 6 & 0x81c00000) * 0x1p126F;
}

/// Rounds the magnitude up.
NORMRUN_INLINE inline Word narrow_float8_e8m0(float x) {
  const Word size = bit_cast<Word>(x) & 0x7fffffff;
  return x != x ? 255 : size <= 0x400000 ? 0 : min_of<Word>((size + 0x7fffff) >> 23, 254);
}

NORMRUN_INLINE inline float widen_float8_e8m0(Word code) {
  return bit_cast<float>(code << 23 | (code == 0 || code == 255 ? 0x400000 : 0));
}

/// A conversion instruction has an eighth of the rate, so this puts each value plus 128 in the low bits of 2^23.
NORMRUN_INLINE inline void widen_int8(Word pair, float& first, float& second) {
  first = bit_cast<float>(permute_bytes(pair ^ 0x8080, 0x4b000000, 0x7440)) - (0x1p23F + 128);
  second = bit_cast<float>(permute_bytes(pair ^ 0x8080, 0x4b000000, 0x7441)) - (0x1p23F + 128);
}

/// `x` may not be NaN. Adding 1.5 * 2^23 rounds it, and leaves its two's complement in the low bits.
NORMRUN_INLINE inline Word narrow_int8(float x) {
  return bit_cast<Word>(min_or_nan(max_or_nan(x, -128.0F), 127.0F) + 0x1.8p23F) & 0xff;
}

}  // namespace normrun
