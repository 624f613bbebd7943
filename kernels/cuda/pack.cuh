// Arithmetic on a thread's vector of values. A scalar operand is broadcast to all lanes of a pack.
#pragma once

#include "hardware.cuh"

namespace normrun {

template <class A, class B>
constexpr bool same_type = false;
template <class A>
constexpr bool same_type<A, A> = true;

template <class To, class From>
NORMRUN_INLINE inline To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

template <class T>
NORMRUN_INLINE constexpr T min_of(T a, T b) {
  return b < a ? b : a;
}

template <class T>
NORMRUN_INLINE constexpr T max_of(T a, T b) {
  return a < b ? b : a;
}

template <class T, int Lanes>
struct Pack {
  T lane[Lanes];
};

template <class T>
constexpr int lanes_of = 0;
template <class T, int Lanes>
constexpr int lanes_of<Pack<T, Lanes>> = Lanes;

template <class T>
NORMRUN_INLINE inline auto lane_of(const T& x, int lane) {
  if constexpr (lanes_of<T> == 0) {
    return x;
  } else {
    return x.lane[lane];
  }
}

/// An unevaluated product, which a sum can accumulate with an FMA.
template <class A, class B>
struct LazyProduct {
  A first;
  B second;
};

template <class A, class B>
NORMRUN_INLINE inline LazyProduct<A, B> product_of(const A& first, const B& second) {
  return {first, second};
}

template <class A, class B>
NORMRUN_INLINE inline auto lane_of(const LazyProduct<A, B>& x, int lane) {
  return lane_of(x.first, lane) * lane_of(x.second, lane);
}

template <class Function, class... Operands>
NORMRUN_INLINE inline auto lanewise(Function function, const Operands&... operands) {
  constexpr int lanes = (lanes_of<Operands> | ...);
  if constexpr (lanes == 0) {
    return function(operands...);
  } else {
    Pack<decltype(function(lane_of(operands, 0)...)), lanes> result;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) result.lane[lane] = function(lane_of(operands, lane)...);
    return result;
  }
}

template <class A, class B>
concept AnyPack = (lanes_of<A> | lanes_of<B>) != 0;

}  // namespace normrun
