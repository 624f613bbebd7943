// The dtypes as they lie in memory, and their conversions to and from the types that arithmetic uses.
#pragma once

#include "math.cuh"
#include "narrow_formats.cuh"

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
struct float8_e8m0fnu {
  unsigned char code;
};
struct int8 {
  unsigned char code;
};
// In memory, these two stand for a whole byte of elements.
struct float4_e2m1fn {
  unsigned char code;
};
struct bit {
  unsigned char code;
};
using float32 = float;
using float64 = double;
using int32 = int;
using int64 = long long;

template <class T>
constexpr int bits_of = same_type<T, bit>             ? 1
                        : same_type<T, float4_e2m1fn> ? 4
                                                      : 8 * sizeof(T);
template <class T>
constexpr bool is_packed = bits_of<T> < 8;
/// The elements in one `T` in memory.
template <class T>
constexpr int packing_of = is_packed<T> ? 8 / bits_of<T> : 1;

template <bool First, class A, class B>
struct Conditional {
  using Type = A;
};
template <class A, class B>
struct Conditional<false, A, B> {
  using Type = B;
};

template <class T>
constexpr bool is_integer = same_type<T, int32> || same_type<T, int64>;
template <class T>
using ComputeType =
    typename Conditional<is_integer<T>, int64, typename Conditional<sizeof(T) == 8, double, float>::Type>::Type;

/// `Count` elements as they lie in memory, packed into registers.
template <class T, int Count>
struct alignas(bits_of<T>* Count < 32 ? 4 : min_of(bits_of<T> * Count / 8, 16)) RawVector {
  static constexpr int bytes = (bits_of<T> * Count + 7) / 8;
  static constexpr int words = (bytes + 3) / 4;
  static constexpr int element_bits = bits_of<T>;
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
      return {static_cast<decltype(T::code)>(from(index) & ((1U << element_bits) - 1))};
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
  } else if constexpr (same_type<T, float8_e8m0fnu>) {
    first = widen_float8_e8m0(pair & 0xff);
    second = widen_float8_e8m0(pair >> 8 & 0xff);
  } else if constexpr (same_type<T, float4_e2m1fn>) {
    first = widen_float4(pair);
    second = widen_float4(pair >> 4);
  } else if constexpr (same_type<T, int8>) {
    widen_int8(pair, first, second);
  } else if constexpr (same_type<T, bit>) {
    first = (pair & 1) != 0;
    second = (pair & 2) != 0;
  } else {
    first = (pair & 0xff) != 0;
    second = (pair & 0xff00) != 0;
  }
}

NORMRUN_INLINE inline float zero_if_nan(float x) { return x == x ? x : 0; }

template <class T>
NORMRUN_INLINE inline Word narrow_pair(float first, float second) {
  if constexpr (same_type<T, float16>) {
    return narrow_float16(first, second);
  } else if constexpr (same_type<T, bfloat16>) {
    return narrow_bfloat16(first, second);
  } else if constexpr (same_type<T, boolean>) {
    return (first != 0 ? 1 : 0) | (second != 0 ? 0x100 : 0);
  } else if constexpr (same_type<T, bit>) {
    return (first != 0 ? 1 : 0) | (second != 0 ? 2 : 0);
  } else if constexpr (same_type<T, float8_e8m0fnu>) {
    return narrow_float8_e8m0(first) | narrow_float8_e8m0(second) << 8;
  } else if constexpr (same_type<T, float4_e2m1fn>) {
    return narrow_float4(first, second);
  } else if constexpr (same_type<T, int8>) {
    return narrow_int8(zero_if_nan(first)) | narrow_int8(zero_if_nan(second)) << 8;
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

NORMRUN_INLINE inline float round_to_odd(int64 x) { return round_to_odd(static_cast<double>(x)); }

/// Saturates.
template <class T, class Value>
NORMRUN_INLINE inline T round_to_integer(Value value) {
  if constexpr (!same_type<Value, int64>) {
    return round_to_integer<T>(nearest_int64(value));
  } else if constexpr (same_type<T, int32>) {
    return static_cast<T>(max_or_nan(min_or_nan(value, 0x7fffffffLL), -0x80000000LL));
  } else {
    return value;
  }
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
    } else if constexpr (is_integer<T>) {
      bits.put(index, round_to_integer<T>(lane_of(values, index)));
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

/// Arithmetic whose operands and result are all bfloat16, two lanes to an instruction. The bits are those of float32
/// arithmetic and `round_to`. The compiler cancels the packing here against the widening before it.
namespace in_bfloat16 {

template <class A, class B, class C>
NORMRUN_INLINE inline auto fmadd(const A& as, const B& bs, const C& cs) {
  constexpr int lanes = lanes_of<A> | lanes_of<B> | lanes_of<C>;
  if constexpr (lanes < 2) {
    return round_to<bfloat16>(math::fmadd(as, bs, cs));
  } else {
    const auto pair_of = [](const auto& values, int lane) NORMRUN_INLINE {
      return bit_cast<Word>(lane_of(values, lane)) >> 16 | (bit_cast<Word>(lane_of(values, lane + 1)) & 0xffff0000U);
    };
    RawVector<bfloat16, lanes> bits;
#pragma unroll
    for (int lane = 0; lane < lanes; lane += 2)
      bits.word[lane / 2] = fma_bfloat16(pair_of(as, lane), pair_of(bs, lane), pair_of(cs, lane));
    return widen(bits);
  }
}

NORMRUN_INLINE inline auto add(const auto& as, const auto& bs) { return fmadd(bs, 1.0F, as); }
NORMRUN_INLINE inline auto sub(const auto& as, const auto& bs) { return fmadd(bs, -1.0F, as); }
NORMRUN_INLINE inline auto mul(const auto& as, const auto& bs) { return fmadd(as, bs, -0.0F); }

}  // namespace in_bfloat16
}  // namespace normrun
