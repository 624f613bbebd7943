#pragma once

#include <array>
#include <cmath>
#include <numbers>
#include <string_view>

// After <cmath>, whose functions it calls.
#include "cuda/division.cuh"

namespace normrun {

/// Each pointwise function: its name, its operands, whether it costs far more than an addition, and what it means.
/// The CUDA headers have a function of the same name, and so has the op table unless only the compiler makes it.
// clang-format off
#define NORMRUN_FUNCTIONS(FUNCTION)                              \
  FUNCTION(add,     2, false, a + b)                             \
  FUNCTION(sub,     2, false, a - b)                             \
  FUNCTION(mul,     2, false, a * b)                             \
  FUNCTION(div,     2, false, a / b)                             \
  FUNCTION(floor_div, 2, true, floored_quotient(a, b))           \
  FUNCTION(mod,     2, true,  floored_remainder(a, b))           \
  FUNCTION(pow,     2, true,  std::pow(a, b))                    \
  FUNCTION(min,     2, false, a < b || std::isnan(a) ? a : b)    \
  FUNCTION(max,     2, false, a > b || std::isnan(a) ? a : b)    \
  FUNCTION(gt,      2, false, a > b ? 1 : 0)                     \
  FUNCTION(ge,      2, false, a >= b ? 1 : 0)                    \
  FUNCTION(eq,      2, false, a == b ? 1 : 0)                    \
  FUNCTION(where,   3, false, a != 0 ? b : c)                    \
  FUNCTION(fmadd,   3, false, std::fma(a, b, c))                 \
  FUNCTION(fmsub,   3, false, std::fma(a, b, -c))                \
  FUNCTION(fnmadd,  3, false, std::fma(-a, b, c))                \
  FUNCTION(neg,     1, false, -a)                                \
  FUNCTION(abs,     1, false, std::fabs(a))                      \
  FUNCTION(sqrt,    1, false, std::sqrt(a))                      \
  FUNCTION(rsqrt,   1, false, 1 / std::sqrt(a))                  \
  FUNCTION(exp,     1, true,  std::exp(a))                       \
  FUNCTION(log,     1, true,  std::log(a))                       \
  FUNCTION(exp2,    1, true,  std::exp2(a))                      \
  FUNCTION(log2,    1, true,  std::log2(a))                      \
  FUNCTION(sin,     1, true,  std::sin(a))                       \
  FUNCTION(cos,     1, true,  std::cos(a))                       \
  FUNCTION(round,   1, false, std::rint(a))                      \
  FUNCTION(floor,   1, false, std::floor(a))                     \
  FUNCTION(ceil,    1, false, std::ceil(a))                      \
  FUNCTION(erf,     1, true,  std::erf(a))                       \
  FUNCTION(normal_cdf, 1, true, std::erfc(-a / std::numbers::sqrt2) / 2) \
  FUNCTION(tanh,    1, true,  std::tanh(a))                      \
  FUNCTION(sigmoid, 1, true,  1 / (1 + std::exp(-a)))            \
  FUNCTION(softplus, 1, true, std::fmax(a, 0) + std::log1p(std::exp(-std::fabs(a))))
// clang-format on

#define NORMRUN_ENUMERATOR(name, ...) name,
enum class Pointwise { NORMRUN_FUNCTIONS(NORMRUN_ENUMERATOR) };
#undef NORMRUN_ENUMERATOR

struct FunctionInfo {
  std::string_view name;
  int operands;
  bool is_transcendental;
  double (*formula)(double a, double b, double c);
};

#define NORMRUN_INFO(name, operands, is_transcendental, formula) \
  FunctionInfo{#name, operands, is_transcendental,               \
               [](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { return formula; }},
inline constexpr std::array function_table{NORMRUN_FUNCTIONS(NORMRUN_INFO)};
#undef NORMRUN_INFO

constexpr const FunctionInfo& info_of(Pointwise function) { return function_table[static_cast<std::size_t>(function)]; }
constexpr bool is_transcendental(Pointwise function) { return info_of(function).is_transcendental; }
/// Whether the function is constant between jumps, and so has no gradient.
constexpr bool is_step_function(Pointwise function) {
  return (function >= Pointwise::gt && function <= Pointwise::eq) ||
         (function >= Pointwise::round && function <= Pointwise::ceil) || function == Pointwise::floor_div;
}
constexpr bool is_fma(Pointwise function) { return function >= Pointwise::fmadd && function <= Pointwise::fnmadd; }

/// The function in float64.
inline double apply(Pointwise function, double a, double b = 0, double c = 0) {
  return info_of(function).formula(a, b, c);
}

/// `mean` and `variance` (biased) come from one running count, mean and sum of squared deviations.
enum class Reduction { sum, max, min, mean, variance };

constexpr bool is_moment(Reduction reduction) {
  return reduction == Reduction::mean || reduction == Reduction::variance;
}

/// Over all ranks: their sum, or their values along a new first axis.
enum class Collective { sum, gather };

/// GELU's tanh form is x * sigmoid(x * (x * x * gelu_cubic + gelu_linear)), since (1 + tanh(u)) / 2 is sigmoid(2u).
constexpr double gelu_linear = 2 * std::numbers::inv_sqrtpi * std::numbers::sqrt2;
constexpr double gelu_cubic = 0.044715 * gelu_linear;

/// The result of a reduction over no elements.
constexpr double identity_of(Reduction reduction) {
  return reduction == Reduction::max ? -HUGE_VAL : reduction == Reduction::min ? HUGE_VAL : 0;
}

}  // namespace normrun
