// Evaluates primitives on the host, one element at a time. The reference device, the CPU's float64 loops and the
// folding of constants hold each value in a `double`. A value of an integer dtype is held there as the bits of an
// int64.
#pragma once

#include <bit>

#include "base/number.hpp"
#include "program/functions.hpp"

namespace normrun {

using HostFunction = double (*)(double a, double b, double c);

constexpr std::int64_t as_int64(double bits) { return std::bit_cast<std::int64_t>(bits); }
constexpr double int64_bits(std::int64_t number) { return std::bit_cast<double>(number); }

/// A number as the host holds values of `dtype`, and the reverse.
inline double held_as(DType dtype, const Number& number) {
  return is_integer(dtype) ? int64_bits(number.integer()) : number.real();
}
inline Number number_held(DType dtype, double held) {
  return is_integer(dtype) ? Number::of_integer(as_int64(held)) : held;
}

/// Unsigned arithmetic wraps around, where signed overflow would be undefined.
constexpr std::uint64_t wrapping(long long integer) { return integer; }

/// Each pointwise function that takes integers, and what it means for them.
// clang-format off
#define NORMRUN_INTEGER_FUNCTIONS(FUNCTION)              \
  FUNCTION(add,       wrapping(a) + b)                   \
  FUNCTION(sub,       wrapping(a) - b)                   \
  FUNCTION(mul,       wrapping(a) * b)                   \
  FUNCTION(neg,       -wrapping(a))                      \
  FUNCTION(abs,       a < 0 ? -wrapping(a) : wrapping(a)) \
  FUNCTION(floor_div, floored_quotient(a, b))            \
  FUNCTION(mod,       floored_remainder(a, b))           \
  FUNCTION(min,       a < b ? a : b)                     \
  FUNCTION(max,       a > b ? a : b)                     \
  FUNCTION(gt,        a > b)                             \
  FUNCTION(ge,        a >= b)                            \
  FUNCTION(eq,        a == b)                            \
  FUNCTION(where,     a != 0 ? b : c)
// clang-format on

template <Pointwise Function>
[[gnu::always_inline]] inline std::int64_t on_integers(long long a, [[maybe_unused]] long long b,
                                                       [[maybe_unused]] long long c) {
#define NORMRUN_INTEGER_CASE(name, formula) \
  if constexpr (Function == Pointwise::name) return static_cast<std::int64_t>(formula);
  NORMRUN_INTEGER_FUNCTIONS(NORMRUN_INTEGER_CASE)
#undef NORMRUN_INTEGER_CASE
}

/// The function on values of `dtype`.
HostFunction formula_of(Pointwise function, DType dtype);
/// The function that adds one more value to a sum, a maximum or a minimum.
Pointwise combiner_of(Reduction reduction);
/// The part of a cast that involves an integer dtype. A result that is no integer must still be rounded to `to`.
HostFunction integer_conversion(DType from, DType to);

}  // namespace normrun
