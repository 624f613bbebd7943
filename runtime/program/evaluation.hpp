// Evaluates primitives on the host, one element at a time. The reference device, the CPU's scalar code and the folding
// of constants hold each value in a `double`. A value of an integer dtype is held there as the bits of an int64.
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

/// The function on values of `dtype`.
HostFunction formula_of(Pointwise function, DType dtype);
/// The function that adds one more value to a sum, a maximum or a minimum.
Pointwise combiner_of(Reduction reduction);
/// The part of a cast that involves an integer dtype. A result that is no integer must still be rounded to `to`.
HostFunction integer_conversion(DType from, DType to);

}  // namespace normrun
