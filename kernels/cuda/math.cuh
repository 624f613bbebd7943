// The pointwise functions, on scalars and packs alike.
#pragma once

#include "normal_tail.cuh"
#include "pack.cuh"
// After the hardware, which says how functions are inlined.
#include "division.cuh"

namespace normrun {

NORMRUN_INLINE inline float infinity() { return bit_cast<float>(0x7f800000U); }
NORMRUN_INLINE inline float not_a_number() { return bit_cast<float>(0x7fc00000U); }

NORMRUN_INLINE inline double fast_reciprocal(double x) { return 1 / x; }
NORMRUN_INLINE inline double max_or_nan(double a, double b) { return a > b || a != a ? a : b; }
NORMRUN_INLINE inline double min_or_nan(double a, double b) { return a < b || a != a ? a : b; }
NORMRUN_INLINE inline long long max_or_nan(long long a, long long b) { return a > b ? a : b; }
NORMRUN_INLINE inline long long min_or_nan(long long a, long long b) { return a < b ? a : b; }
/// Unsigned arithmetic wraps around, where signed overflow would be undefined.
NORMRUN_INLINE inline unsigned long long wrapping(long long x) { return x; }
NORMRUN_INLINE inline float fast_exp(float x) { return fast_exp2(x * 1.44269504F); }
NORMRUN_INLINE inline double fast_exp(double x) { return ::exp(x); }

/// The coefficients come lowest power first.
template <class... Rest>
NORMRUN_INLINE inline float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return ::fma(polynomial(x, rest...), x, first);
  }
}

/// A minimax quotient of two polynomials, within 5e-7 of erf's own size. It takes two thirds of the instructions of
/// CUDA's erf, which selects each coefficient by the range of x. The quotient passes 1 before 4.1, so large values give
/// exactly 1.
NORMRUN_INLINE inline float fast_erf(float x) {
  const float size = min_or_nan(::fabs(x), 4.1F);
  const float square = size * size;
  const float above =
      polynomial(square, 1.1283791F, 0.19040696F, 5.2748792e-02F, 3.7656396e-03F, 2.8488346e-04F, 2.050086e-06F);
  const float below = polynomial(square, 1.0F, 0.5020765F, 0.11410932F, 1.4969261e-02F, 1.1625413e-03F, 3.809174e-05F);
  return ::copysign(min_or_nan(size * above * fast_reciprocal(below), 1.0F), x);
}
NORMRUN_INLINE inline double fast_erf(double x) { return ::erf(x); }

NORMRUN_INLINE inline float fast_normal_cdf(float x) {
  const float tail = fast_exp2(polynomial(::fabs(x), NORMRUN_LOG2_NORMAL_TAIL));
  return x < 0 ? tail : 1 - tail;
}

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

/// With one divisor for all lanes, a correction of the product with its reciprocal gives the same bits as a division
/// (Brisebarre, Muller and Raina, 2004). Where the residual overflows, or the divisor is negative or extreme, the lanes
/// are divided after all. Quotients below 2^-38 have the same bits only with `KeepsTiny`, which scales the residual up.
template <bool KeepsTiny, int Lanes>
NORMRUN_INLINE inline Pack<float, Lanes> divide_lanes(const Pack<float, Lanes>& dividends, float divisor) {
  constexpr float scale = KeepsTiny ? 0x1p48F : 1;
  const float reciprocal = 1 / divisor;
  Pack<float, Lanes> quotients;
  float residuals = 0;
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) {
    const float estimate = dividends.lane[lane] * reciprocal;
    const float residual = ::fma(estimate, divisor * scale, dividends.lane[lane] * -scale);
    quotients.lane[lane] = ::fma(-residual, reciprocal * (1 / scale), estimate);
    residuals += residual;
  }
  return ::fabs(residuals) < infinity() && divisor > 0x1p-64F && divisor < 0x1p64F ? quotients : dividends / divisor;
}

/// The functions whose integer forms may overflow. All others are those of `math`.
namespace integer {

NORMRUN_BINARY(add, true, wrapping(a) + b)
NORMRUN_BINARY(sub, true, wrapping(a) - b)
NORMRUN_BINARY(mul, true, (wrapping(a) * b))
NORMRUN_UNARY(neg, -wrapping(x))
NORMRUN_UNARY(abs, x < 0 ? -wrapping(x) : x)

}  // namespace integer

namespace math {

template <bool KeepsTiny = true, class A, class B>
NORMRUN_INLINE inline auto div(const A& as, const B& bs) {
  if constexpr (same_type<B, float> && (lanes_of<A>) > 1) {
    return divide_lanes<KeepsTiny>(as, bs);
  } else {
    return as / bs;
  }
}

/// For a quotient that goes to a narrow format, in which all tiny ones are 0.
template <class A, class B>
NORMRUN_INLINE inline auto div_to_quantize(const A& as, const B& bs) {
  return div<false>(as, bs);
}

NORMRUN_BINARY(floor_div, true, floored_quotient(a, b))
NORMRUN_BINARY(mod, true, floored_remainder(a, b))
NORMRUN_BINARY(pow, true, ::pow(a, b))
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
NORMRUN_UNARY(erf, fast_erf(x))
NORMRUN_UNARY(normal_cdf, fast_normal_cdf(x))
NORMRUN_UNARY(tanh, ::tanh(x))
NORMRUN_UNARY(sigmoid, fast_reciprocal(1 + fast_exp(-x)))
NORMRUN_UNARY(softplus, (x > 0 ? x : 0) + ::log1p(::exp(-::fabs(x))))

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
