#pragma once

#include <cmath>
#include <numbers>
#include <string_view>

namespace normrun {

enum class Function {
  add,
  sub,
  mul,
  div,
  pow,
  min,
  max,
  greater,
  greater_equal,
  equal,
  where,
  fmadd,   ///< a * b + c, rounded once.
  fmsub,   ///< a * b - c
  fnmadd,  ///< c - a * b
  neg,
  abs,
  sqrt,
  rsqrt,
  exp,
  log,
  erf,
  tanh,
  sigmoid
};

constexpr bool is_transcendental(Function function) { return function == Function::pow || function >= Function::exp; }

constexpr bool is_fma(Function function) { return function >= Function::fmadd && function <= Function::fnmadd; }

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

/// What each function means, for the reference device and for folding constants.
inline double apply(Function function, double a, double b = 0, double c = 0) {
  switch (function) {
    case Function::add: return a + b;
    case Function::sub: return a - b;
    case Function::mul: return a * b;
    case Function::div: return a / b;
    case Function::pow: return std::pow(a, b);
    case Function::min: return a < b || std::isnan(a) ? a : b;
    case Function::max: return a > b || std::isnan(a) ? a : b;
    case Function::greater: return a > b ? 1 : 0;
    case Function::greater_equal: return a >= b ? 1 : 0;
    case Function::equal: return a == b ? 1 : 0;
    case Function::where: return a != 0 ? b : c;
    case Function::fmadd: return std::fma(a, b, c);
    case Function::fmsub: return std::fma(a, b, -c);
    case Function::fnmadd: return std::fma(-a, b, c);
    case Function::neg: return -a;
    case Function::abs: return std::fabs(a);
    case Function::sqrt: return std::sqrt(a);
    case Function::rsqrt: return 1 / std::sqrt(a);
    case Function::exp: return std::exp(a);
    case Function::log: return std::log(a);
    case Function::erf: return std::erf(a);
    case Function::tanh: return std::tanh(a);
    case Function::sigmoid: return 1 / (1 + std::exp(-a));
  }
  return a;
}

/// The result of a reduction over no elements.
constexpr double identity_of(Reduction reduction) {
  return reduction == Reduction::max ? -HUGE_VAL : reduction == Reduction::min ? HUGE_VAL : 0;
}

}  // namespace normrun
