// Functions of float vectors, within a few units in the last place. Unlike Highway's own, they take any argument,
// infinities and NaN included. Highway includes this once for each instruction set.
#if defined(NORMRUN_CPU_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef NORMRUN_CPU_MATH
#undef NORMRUN_CPU_MATH
#else
#define NORMRUN_CPU_MATH
#endif

#include "cpu/elements-inl.hpp"
#include "cuda/normal_tail.cuh"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

// The clamps propagate a NaN in x; the bound must not be NaN. x86 does that in one instruction, because its min and max
// return the second operand if either is NaN.
constexpr bool nan_selects_second = HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4;

template <class V>
HWY_INLINE V clamp_min(V x, V bound) {
  return nan_selects_second ? hn::Max(bound, x) : hn::IfThenElse(hn::Lt(x, bound), bound, x);
}

template <class V>
HWY_INLINE V clamp_max(V x, V bound) {
  return nan_selects_second ? hn::Min(bound, x) : hn::IfThenElse(hn::Gt(x, bound), bound, x);
}

template <class V>
HWY_INLINE V max_or_nan(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

template <class V>
HWY_INLINE V min_or_nan(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

/// The coefficients come lowest power first.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(static_cast<float>(first));
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(static_cast<float>(first)));
  }
}

/// Adding this rounds a small number to an integer, and leaves that in the low bits as a biased exponent.
constexpr float exponent_magic = 0x1.8p23F + 127;

/// e^(`Sign` x) as the result times a power of two, whose exponent is in the low bits of `shifted`.
template <int Sign>
HWY_INLINE Floats exp_parts(Floats x, Floats& shifted) {
  shifted = hn::MulAdd(x, splat(Sign * 1.44269504F), splat(exponent_magic));
  const Floats whole = hn::Sub(shifted, splat(exponent_magic));
  // Cody-Waite reduction: ln 2 in two parts, of which the first multiplies exactly.
  const Floats rest =
      hn::MulAdd(whole, splat(Sign * 2.12194440e-4F), hn::MulAdd(whole, splat(Sign * -0.693359375F), x));
  // A minimax polynomial of degree 5, constrained so that e^0 is exactly 1.
  return polynomial(rest, 1, Sign * 0.999999707, 0.499991491, Sign * 0.166676366, 0.0418979856, Sign * 0.00829031325);
}

HWY_INLINE Floats power_of_two(Integers exponent) { return from_bits(hn::ShiftLeft<23>(exponent)); }

HWY_INLINE Floats exp(Floats x) {
  // A product that underflows is many times slower, and masks put whole rows there.
  const auto is_zero = hn::Lt(x, splat(-104));
  Floats shifted;
  const Floats fraction = exp_parts<1>(clamp_max(hn::IfThenZeroElse(is_zero, x), splat(90)), shifted);
  // Scaling in two steps makes results overflow and underflow correctly without a branch.
  const Integers half = hn::ShiftRight<1>(hn::Sub(bits_of(shifted), bits_of(splat(exponent_magic))));
  return hn::IfThenZeroElse(is_zero, hn::Mul(hn::Mul(fraction, power_of_two(hn::Add(half, splat_int(127)))),
                                             power_of_two(hn::Sub(bits_of(shifted), half))));
}

HWY_INLINE Floats sigmoid(Floats x) {
  // At the lower bound, the power's bits are those of infinity.
  Floats shifted;
  const Floats fraction = exp_parts<-1>(clamp_max(clamp_min(x, splat(-88.8F)), splat(80)), shifted);
  return hn::Div(splat(1), hn::MulAdd(fraction, power_of_two(bits_of(shifted)), splat(1)));
}

HWY_INLINE Floats tanh(Floats x) {
  // Near 0 the difference below would cancel, so the Taylor series takes over.
  const Floats near = hn::Mul(x, polynomial(hn::Mul(x, x), 1, -1.0 / 3, 2.0 / 15, -17.0 / 315, 62.0 / 2835));
  const Floats far = hn::MulSub(sigmoid(hn::Add(x, x)), splat(2), splat(1));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.3F)), near, far);
}

HWY_INLINE Floats normal_cdf(Floats x) {
  // At the lower bound, the power's bits are those of 0.
  const Floats exponent = clamp_min(polynomial(hn::Abs(x), NORMRUN_LOG2_NORMAL_TAIL), splat(-127));
  const Floats shifted = hn::Add(exponent, splat(exponent_magic));
  const Floats rest = hn::Sub(exponent, hn::Sub(shifted, splat(exponent_magic)));
  const Floats fraction = polynomial(rest, 1, 0.693146977, 0.240222419, 0.0555073388, 0.00967152564, 0.00132647249);
  const Floats tail = hn::Mul(fraction, power_of_two(bits_of(shifted)));
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

HWY_INLINE Floats erf(Floats x) {
  const Floats square = hn::Mul(x, x);
  const Floats near = hn::Mul(hn::Mul(x, splat(1.12837917F)),
                              polynomial(square, 1, -1.0 / 3, 1.0 / 10, -1.0 / 42, 1.0 / 216, -1.0 / 1320));
  // Abramowitz and Stegun, formula 7.1.26.
  const Floats t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.3275911F), splat(1)));
  const Floats tail = hn::Mul(t, polynomial(t, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429));
  const Floats far = hn::CopySign(hn::NegMulAdd(tail, exp(hn::Neg(clamp_max(square, splat(25)))), splat(1)), x);
  return hn::IfThenElse(hn::Lt(square, splat(0.25F)), near, far);
}

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#endif
