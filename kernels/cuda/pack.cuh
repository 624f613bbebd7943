// Arithmetic on a thread's vector of values. A scalar beside a pack stands for all its lanes.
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
NORMRUN_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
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

/// A product that is yet to be taken, so that a sum can fuse it.
template <class A, class B>
struct Product {
  A first;
  B second;
};

template <class A, class B>
NORMRUN_INLINE inline Product<A, B> product_of(const A& first, const B& second) {
  return {first, second};
}

template <class A, class B>
NORMRUN_INLINE inline auto lane_of(const Product<A, B>& x, int lane) {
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

NORMRUN_INLINE inline float infinity() { return bit_cast<float>(0x7f800000U); }
NORMRUN_INLINE inline float not_a_number() { return bit_cast<float>(0x7fc00000U); }

NORMRUN_INLINE inline double fast_reciprocal(double x) { return 1 / x; }
NORMRUN_INLINE inline double max_or_nan(double a, double b) { return a > b || a != a ? a : b; }
NORMRUN_INLINE inline double min_or_nan(double a, double b) { return a < b || a != a ? a : b; }
NORMRUN_INLINE inline float fast_exp(float x) { return fast_exp2(x * 1.44269504F); }
NORMRUN_INLINE inline double fast_exp(double x) { return ::exp(x); }

#define NORMRUN_UNARY(name, formula)                                    \
  template <class X>                                                    \
  NORMRUN_INLINE inline auto name(const X& xs) {                        \
    return lanewise([](auto x) -> decltype(x) { return formula; }, xs); \
  }

#define NORMRUN_BINARY(name, condition, formula)                                    \
  template <class A, class B>                                                       \
  requires(condition) NORMRUN_INLINE inline auto name(const A& as, const B& bs) {   \
    return lanewise([](auto a, auto b) -> decltype(a) { return formula; }, as, bs); \
  }

NORMRUN_BINARY(operator+, (AnyPack<A, B>), a + b)
NORMRUN_BINARY(operator-, (AnyPack<A, B>), a - b)
NORMRUN_BINARY(operator*, (AnyPack<A, B>), (a * b))
NORMRUN_BINARY(operator/, (AnyPack<A, B>), a / b)
NORMRUN_BINARY(power, true, ::pow(a, b))
NORMRUN_BINARY(minimum, true, min_or_nan(a, b))
NORMRUN_BINARY(maximum, true, max_or_nan(a, b))
NORMRUN_BINARY(is_greater, true, a > b)
NORMRUN_BINARY(is_at_least, true, a >= b)
NORMRUN_BINARY(is_equal, true, a == b)

NORMRUN_UNARY(negated, -x)
NORMRUN_UNARY(magnitude, ::fabs(x))
NORMRUN_UNARY(root, ::sqrt(x))
NORMRUN_UNARY(inverse_root, ::rsqrt(x))
NORMRUN_UNARY(exponential, fast_exp(x))
NORMRUN_UNARY(logarithm, ::log(x))
NORMRUN_UNARY(error_function, ::erf(x))
NORMRUN_UNARY(hyperbolic_tangent, ::tanh(x))
NORMRUN_UNARY(sigmoid, fast_reciprocal(1 + fast_exp(-x)))

/// NVRTC fuses nothing by itself, so that a value rounds alike in all kernels and builds.
template <class A, class B, class C>
NORMRUN_INLINE inline auto fmadd(const A& as, const B& bs, const C& cs) {
  return lanewise([](auto a, auto b, auto c) { return ::fma(a, b, c); }, as, bs, cs);
}

template <class A, class B, class C>
NORMRUN_INLINE inline auto fmsub(const A& as, const B& bs, const C& cs) {
  return fmadd(as, bs, negated(cs));
}

template <class A, class B, class C>
NORMRUN_INLINE inline auto fnmadd(const A& as, const B& bs, const C& cs) {
  return fmadd(as, negated(bs), cs);
}

template <class Condition, class A, class B>
NORMRUN_INLINE inline auto where(const Condition& conditions, const A& as, const B& bs) {
  return lanewise([](auto condition, auto a, auto b) { return condition != 0 ? a : b; }, conditions, as, bs);
}

}  // namespace normrun
