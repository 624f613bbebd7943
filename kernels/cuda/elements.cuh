// The dtypes as they lie in memory, and their conversions to and from the floats that arithmetic uses.
#pragma once

#include "pack.cuh"

namespace normrun {

struct float16 {
  unsigned short code;
};
struct bfloat16 {
  unsigned short code;
};
struct float8_e4m3fn {
  unsigned char code;
};
struct float8_e5m2 {
  unsigned char code;
};
struct boolean {
  unsigned char code;
};
using float32 = float;
using float64 = double;
using int32 = int;
using int64 = long long;

template <bool First, class A, class B>
struct Conditional {
  using Type = A;
};
template <class A, class B>
struct Conditional<false, A, B> {
  using Type = B;
};

template <class T>
using ComputeType = typename Conditional<sizeof(T) == 8 || same_type<T, int32>, double, float>::Type;

/// `Count` elements as they lie in memory, packed into registers.
template <class T, int Count>
struct alignas(sizeof(T) * Count < 4 ? 4 : min_of<int>(sizeof(T) * Count, 16)) RawVector {
  static constexpr int bytes = sizeof(T) * Count;
  static constexpr int words = (bytes + 3) / 4;
  static constexpr int element_bits = 8 * sizeof(T);
  struct Wide {
    Word low, high;
  };

  Word word[words];

  NORMRUN_INLINE T get(int index) const {
    if constexpr (sizeof(T) == 8) {
      return bit_cast<T>(Wide{word[2 * index], word[2 * index + 1]});
    } else if constexpr (sizeof(T) == 4) {
      return bit_cast<T>(word[index]);
    } else {
      return {static_cast<decltype(T::code)>(from(index))};
    }
  }

  /// Sets an element by OR, so it must still be zero.
  NORMRUN_INLINE void put(int index, T element) {
    if constexpr (sizeof(T) == 8) {
      word[2 * index] = bit_cast<Wide>(element).low;
      word[2 * index + 1] = bit_cast<Wide>(element).high;
    } else if constexpr (sizeof(T) == 4) {
      word[index] = bit_cast<Word>(element);
    } else {
      insert(index, element.code);
    }
  }

  /// For narrow elements: the rest of the word that holds `index`, and the reverse.
  NORMRUN_INLINE Word from(int index) const { return word[index * element_bits / 32] >> (index * element_bits % 32); }
  NORMRUN_INLINE void insert(int index, Word codes) {
    word[index * element_bits / 32] |= codes << (index * element_bits % 32);
  }
};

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

template <class T>
NORMRUN_INLINE inline void widen_pair(Word pair, float& first, float& second) {
  if constexpr (same_type<T, float16>) {
    widen_float16(pair, first, second);
  } else if constexpr (same_type<T, bfloat16>) {
    first = bit_cast<float>(pair << 16);
    second = bit_cast<float>(pair & 0xffff0000U);
  } else if constexpr (same_type<T, float8_e4m3fn>) {
    widen_float8_e4m3(pair, first, second);
  } else if constexpr (same_type<T, float8_e5m2>) {
    widen_float16((pair & 0xff) << 8 | (pair & 0xff00) << 16, first, second);
  } else {
    first = (pair & 0xff) != 0;
    second = (pair & 0xff00) != 0;
  }
}

template <class T>
NORMRUN_INLINE inline Word narrow_pair(float first, float second) {
  if constexpr (same_type<T, float16>) {
    return narrow_float16(first, second);
  } else if constexpr (same_type<T, bfloat16>) {
    return narrow_bfloat16(first, second);
  } else if constexpr (same_type<T, boolean>) {
    return (first != 0 ? 1 : 0) | (second != 0 ? 0x100 : 0);
  } else {
    constexpr int fraction_bits = same_type<T, float8_e4m3fn> ? 3 : 2;
    return narrow_float8<fraction_bits>(first, second);
  }
}

NORMRUN_INLINE inline float round_to_odd(float x) { return x; }

/// Rounds to odd, which avoids a double-rounding error when the result is rounded again to a narrower type.
NORMRUN_INLINE inline float round_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  if (nearest == x || x != x) return nearest;
  return bit_cast<float>((bit_cast<Word>(nearest) - (::fabs(nearest) > ::fabs(x) ? 1 : 0)) | 1);
}

template <class T, int Count>
NORMRUN_INLINE inline Pack<ComputeType<T>, Count> widen(const RawVector<T, Count>& bits) {
  Pack<ComputeType<T>, Count> values;
#pragma unroll
  for (int index = 0; index < Count; index += sizeof(T) < 4 ? 2 : 1) {
    if constexpr (sizeof(T) < 4) {
      float unused;
      widen_pair<T>(bits.from(index), values.lane[index], Count > 1 ? values.lane[(index + 1) % Count] : unused);
    } else {
      values.lane[index] = static_cast<ComputeType<T>>(bits.get(index));
    }
  }
  return values;
}

/// `values` is a pack, or one scalar for all elements.
template <class T, int Count, class Values>
NORMRUN_INLINE inline RawVector<T, Count> narrow(const Values& values) {
  RawVector<T, Count> bits{};
#pragma unroll
  for (int index = 0; index < Count; index += sizeof(T) < 4 ? 2 : 1) {
    if constexpr (sizeof(T) < 4) {
      bits.insert(index, narrow_pair<T>(round_to_odd(lane_of(values, index)),
                                        round_to_odd(lane_of(values, (index + 1) % Count))));
    } else {
      bits.put(index, static_cast<T>(lane_of(values, index)));
    }
  }
  return bits;
}

template <class T>
NORMRUN_INLINE inline ComputeType<T> widen_one(T element) {
  RawVector<T, 1> bits{};
  bits.put(0, element);
  return widen(bits).lane[0];
}

template <class T, class Value>
NORMRUN_INLINE inline T narrow_one(Value value) {
  return narrow<T, 1>(value).get(0);
}

template <class T, class Values>
NORMRUN_INLINE inline auto round_to(const Values& values) {
  if constexpr (lanes_of<Values> == 0) {
    return widen_one(narrow_one<T>(values));
  } else {
    return widen(narrow<T, lanes_of<Values>>(values));
  }
}

}  // namespace normrun
