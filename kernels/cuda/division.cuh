// Python's // and %, and rounding to an integer. It is plain C++, and both the host and the kernels include it.
#pragma once

#ifndef NORMRUN_INLINE
#define NORMRUN_INLINE __attribute__((always_inline))
#endif

namespace normrun {

/// The remainder has the divisor's sign. As in NumPy, an integer divisor of 0 gives 0.
NORMRUN_INLINE inline long long floored_remainder(long long a, long long b) {
  // The least integer over -1 would overflow.
  const long long remainder = b == 0 || b == -1 ? 0 : a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

NORMRUN_INLINE inline long long floored_quotient(long long a, long long b) {
  if (b == 0 || b == -1) return b == 0 ? 0 : static_cast<long long>(0 - static_cast<unsigned long long>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

template <class Real>
NORMRUN_INLINE inline Real floored_remainder(Real a, Real b) {
  const Real remainder = ::fmod(a, b);
  if (remainder == 0) return ::copysign(remainder, b);
  return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

/// floor(a / b) would be one too large where the quotient rounds up to a whole number, as 1 / 0.1 does.
template <class Real>
NORMRUN_INLINE inline Real floored_quotient(Real a, Real b) {
  if (b == 0) return a / b;
  const Real remainder = ::fmod(a, b);
  const Real quotient = ::rint((a - remainder) / b) - (remainder != 0 && (remainder < 0) != (b < 0) ? 1 : 0);
  return quotient == 0 ? ::copysign(quotient, a / b) : quotient;
}

/// The nearest int64. NaN gives the largest, which as an index lies outside every axis.
NORMRUN_INLINE inline long long nearest_int64(double x) {
  constexpr long long largest = 0x7fffffffffffffffLL;
  return x < -0x1p63 ? -largest - 1 : x < 0x1p63 ? static_cast<long long>(::rint(x)) : largest;
}

}  // namespace normrun
