#include "cpu/opcodes.hpp"

#include "base/dtype.hpp"

namespace normrun::cpu {
namespace {

template <Function Which>
double applied(double a, double b) {
  return apply(Which, a, b);
}

template <DType Which>
double rounded(double x, double /*unused*/) {
  return round_to(Which, x);
}

}  // namespace

std::optional<Opcode> load_opcode(DType dtype, bool in_float64) {
  if (in_float64) return dtype == DType::float64 ? std::optional(Opcode::load) : std::nullopt;
  switch (dtype) {
    case DType::float32: return Opcode::load;
    case DType::float16: return Opcode::load_float16;
    case DType::bfloat16: return Opcode::load_bfloat16;
    case DType::boolean: return Opcode::load_boolean;
    default: return std::nullopt;
  }
}

std::optional<Opcode> store_opcode(DType dtype, bool in_float64) {
  if (in_float64) return dtype == DType::float64 ? std::optional(Opcode::store) : std::nullopt;
  switch (dtype) {
    case DType::float16: return Opcode::store_float16;
    case DType::bfloat16: return Opcode::store_bfloat16;
    case DType::boolean: return Opcode::store_boolean;
    case DType::float8_e4m3fn: return Opcode::store_float8_e4m3;
    case DType::float8_e5m2: return Opcode::store_float8_e5m2;
    case DType::float32: return Opcode::store;
    default: return std::nullopt;
  }
}

std::optional<Opcode> round_opcode(DType dtype, bool in_float64) {
  if (dtype == DType::float32) return Opcode::round_float32;
  if (in_float64 || bytes_of(dtype) != 2) return std::nullopt;
  return dtype == DType::float16 ? Opcode::round_float16 : Opcode::round_bfloat16;
}

std::optional<Opcode> unary_opcode(Function function, bool of_float64) {
  const auto float_only = [&](Opcode opcode) { return of_float64 ? std::nullopt : std::optional(opcode); };
  switch (function) {
    case Function::neg: return Opcode::negate;
    case Function::abs: return Opcode::magnitude;
    case Function::sqrt: return Opcode::root;
    case Function::exp: return float_only(Opcode::exponential);
    case Function::sigmoid: return float_only(Opcode::sigmoid);
    case Function::tanh: return float_only(Opcode::hyperbolic_tangent);
    case Function::erf: return float_only(Opcode::error_function);
    default: return std::nullopt;
  }
}

Opcode opcode_of(Function function, bool has_bound) {
  switch (function) {
    case Function::add: return Opcode::add;
    case Function::sub: return Opcode::subtract;
    case Function::mul: return Opcode::multiply;
    case Function::div: return Opcode::divide;
    case Function::min: return has_bound ? Opcode::at_most : Opcode::minimum;
    case Function::max: return has_bound ? Opcode::at_least : Opcode::maximum;
    case Function::gt: return Opcode::greater;
    case Function::ge: return Opcode::greater_equal;
    case Function::where: return Opcode::select;
    case Function::fmadd: return Opcode::product_plus;
    case Function::fmsub: return Opcode::product_minus;
    case Function::fnmadd: return Opcode::minus_product;
    default: return Opcode::equal;
  }
}

bool only_moves_bits(Function function) {
  return function == Function::neg || function == Function::abs || function == Function::min ||
         function == Function::max || function == Function::where;
}

Opcode reduce_opcode(Reduction reduction, bool along_line) {
  switch (reduction) {
    case Reduction::sum: return along_line ? Opcode::sum_along : Opcode::sum_into;
    case Reduction::max: return along_line ? Opcode::maximum_along : Opcode::maximum_into;
    case Reduction::min: return along_line ? Opcode::minimum_along : Opcode::minimum_into;
    default: return along_line ? Opcode::moments_along : Opcode::moments_into;
  }
}

ScalarFunction scalar_function(Function function) {
  switch (function) {
    case Function::pow: return applied<Function::pow>;
    case Function::exp: return applied<Function::exp>;
    case Function::log: return applied<Function::log>;
    case Function::erf: return applied<Function::erf>;
    case Function::tanh: return applied<Function::tanh>;
    default: return applied<Function::sigmoid>;
  }
}

ScalarFunction scalar_rounding(DType dtype) {
  switch (dtype) {
    case DType::float16: return rounded<DType::float16>;
    case DType::bfloat16: return rounded<DType::bfloat16>;
    case DType::float8_e4m3fn: return rounded<DType::float8_e4m3fn>;
    case DType::float8_e5m2: return rounded<DType::float8_e5m2>;
    case DType::int32: return rounded<DType::int32>;
    case DType::int64: return rounded<DType::int64>;
    default: return rounded<DType::boolean>;
  }
}

}  // namespace normrun::cpu
