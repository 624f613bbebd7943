#include "program/evaluation.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace normrun {
namespace {

HostFunction integer_formula(Pointwise function) {
#define NORMRUN_INTEGER_CASE(name, formula)                                                   \
  case Pointwise::name:                                                                       \
    return [](double a, double b, double c) {                                                 \
      return int64_bits(on_integers<Pointwise::name>(as_int64(a), as_int64(b), as_int64(c))); \
    };
  switch (function) {
    NORMRUN_INTEGER_FUNCTIONS(NORMRUN_INTEGER_CASE)
    default: break;
  }
#undef NORMRUN_INTEGER_CASE
  ensure(false, "a function of floats was applied to integers");
  return nullptr;
}

template <class Real>
double integer_as(double a, double /*b*/, double /*c*/) {
  return static_cast<Real>(as_int64(a));
}

double real_as_integer(double a, double /*b*/, double /*c*/) { return int64_bits(nearest_int64(a)); }

template <std::int64_t Least, std::int64_t Most>
double saturated_integer(double a, double /*b*/, double /*c*/) {
  return int64_bits(std::clamp(as_int64(a), Least, Most));
}

}  // namespace

HostFunction formula_of(Pointwise function, DType dtype) {
  return is_integer(dtype) ? integer_formula(function) : info_of(function).formula;
}

Pointwise combiner_of(Reduction reduction) {
  return reduction == Reduction::max ? Pointwise::max : reduction == Reduction::min ? Pointwise::min : Pointwise::add;
}

HostFunction integer_conversion(DType from, DType to) {
  if (!is_integer(from)) return real_as_integer;
  if (!is_integer(to)) return to == DType::float32 ? integer_as<float> : integer_as<double>;
  return to == DType::int32 ? saturated_integer<INT32_MIN, INT32_MAX> : saturated_integer<INT64_MIN, INT64_MAX>;
}

}  // namespace normrun
