// The pointwise functions, on scalars and packs alike.
#pragma once

#include "pack.cuh"

namespace normrun {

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

namespace math {

NORMRUN_BINARY(pow, true, ::pow(a, b))
NORMRUN_BINARY(div_rn, true, a / b)
NORMRUN_BINARY(min, true, min_or_nan(a, b))
NORMRUN_BINARY(max, true, max_or_nan(a, b))
NORMRUN_BINARY(gt, true, a > b)
NORMRUN_BINARY(ge, true, a >= b)
NORMRUN_BINARY(eq, true, a == b)

NORMRUN_UNARY(neg, -x)
NORMRUN_UNARY(abs, ::fabs(x))
NORMRUN_UNARY(sqrt, ::sqrt(x))
NORMRUN_UNARY(rsqrt, ::rsqrt(x))
NORMRUN_UNARY(exp, fast_exp(x))
NORMRUN_UNARY(log, ::log(x))
// For a subnormal result, CUDA squares exp2(x / 2), which would make odd powers inexact.
NORMRUN_UNARY(exp2, x < -126 ? ::exp2(x + 64) * 0x1p-64F : ::exp2(x))
NORMRUN_UNARY(log2, ::log2(x))
NORMRUN_UNARY(sin, ::sin(x))
NORMRUN_UNARY(cos, ::cos(x))
NORMRUN_UNARY(round, ::rint(x))
NORMRUN_UNARY(floor, ::floor(x))
NORMRUN_UNARY(ceil, ::ceil(x))
NORMRUN_UNARY(erf, ::erf(x))
NORMRUN_UNARY(tanh, ::tanh(x))
NORMRUN_UNARY(sigmoid, fast_reciprocal(1 + fast_exp(-x)))
NORMRUN_UNARY(softplus, (x > 0 ? x : 0) + ::log1p(::exp(-::fabs(x))))

// An int64 travels as the float64 with its bits.
NORMRUN_UNARY(from_int64, static_cast<double>(bit_cast<long long>(x)))
NORMRUN_UNARY(to_int64, bit_cast<double>(x < 0x1p63 ? static_cast<long long>(x) : 0x7fffffffffffffffLL))
NORMRUN_UNARY(increment_int64, bit_cast<double>(bit_cast<unsigned long long>(x) + 1))
NORMRUN_BINARY(compare_int64, true,
               (bit_cast<long long>(a) > bit_cast<long long>(b)) - (bit_cast<long long>(a) < bit_cast<long long>(b)))

/// With one divisor for all lanes, a correction of the product with its reciprocal gives the same bits as a division
/// (Brisebarre, Muller and Raina, 2004), unless something overflows or underflows.
template <int Lanes>
NORMRUN_INLINE inline Pack<float, Lanes> div_rn(const Pack<float, Lanes>& dividends, const float& divisor) {
  const float reciprocal = 1 / divisor;
  Pack<float, Lanes> quotients;
  float residuals = 0;
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) {
    const float estimate = dividends.lane[lane] * reciprocal;
    const float residual = ::fma(estimate, divisor, -dividends.lane[lane]);
    quotients.lane[lane] = ::fma(-residual, reciprocal, estimate);
    residuals += residual;
  }
  return ::fabs(residuals) < infinity() && divisor > 0x1p-64F ? quotients : dividends / divisor;
}

/// An explicit FMA. NVRTC's own contraction is off, so that a value rounds alike in all kernels and builds.
template <class A, class B, class C>
NORMRUN_INLINE inline auto fmadd(const A& as, const B& bs, const C& cs) {
  return lanewise([](auto a, auto b, auto c) { return ::fma(a, b, c); }, as, bs, cs);
}

template <class A, class B, class C>
NORMRUN_INLINE inline auto fmsub(const A& as, const B& bs, const C& cs) {
  return fmadd(as, bs, neg(cs));
}

template <class A, class B, class C>
NORMRUN_INLINE inline auto fnmadd(const A& as, const B& bs, const C& cs) {
  return fmadd(as, neg(bs), cs);
}

template <class Condition, class A, class B>
NORMRUN_INLINE inline auto where(const Condition& conditions, const A& as, const B& bs) {
  return lanewise([](auto condition, auto a, auto b) { return condition != 0 ? a : b; }, conditions, as, bs);
}

}  // namespace math
}  // namespace normrun
