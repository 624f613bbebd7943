#include "cpu/opcodes.hpp"

#include <algorithm>

#include "base/dtype.hpp"

namespace normrun::cpu {
namespace {

/// The functions that are vectorized. Any other runs its formula from the function table, an element at a time.
constexpr auto vector_opcodes = std::to_array<std::pair<Function, Opcode>>({
    {Function::add, Opcode::add},       {Function::sub, Opcode::sub},         {Function::mul, Opcode::mul},
    {Function::div, Opcode::div},       {Function::min, Opcode::min},         {Function::max, Opcode::max},
    {Function::gt, Opcode::gt},         {Function::ge, Opcode::ge},           {Function::eq, Opcode::eq},
    {Function::where, Opcode::select},  {Function::fmadd, Opcode::fmadd},     {Function::fmsub, Opcode::fmsub},
    {Function::fnmadd, Opcode::fnmadd}, {Function::neg, Opcode::neg},         {Function::abs, Opcode::abs},
    {Function::sqrt, Opcode::sqrt},     {Function::exp, Opcode::exp},         {Function::erf, Opcode::erf},
    {Function::tanh, Opcode::tanh},     {Function::sigmoid, Opcode::sigmoid},
});

template <DType Which>
double rounded(double x, double /*b*/, double /*c*/) {
  return round_to(Which, x);
}

}  // namespace

std::optional<Opcode> load_opcode(DType dtype, bool in_float64) {
  if (in_float64) return bytes_of(dtype) == 8 ? std::optional(Opcode::load) : std::nullopt;
  switch (dtype) {
    case DType::float32: return Opcode::load;
    case DType::float16: return Opcode::load_float16;
    case DType::bfloat16: return Opcode::load_bfloat16;
    case DType::boolean: return Opcode::load_boolean;
    default: return std::nullopt;
  }
}

std::optional<Opcode> store_opcode(DType dtype, bool in_float64) {
  if (in_float64) return bytes_of(dtype) == 8 ? std::optional(Opcode::store) : std::nullopt;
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

std::optional<Opcode> function_opcode(Function function, DType dtype) {
  const auto* row = std::ranges::find(vector_opcodes, function, &std::pair<Function, Opcode>::first);
  if (is_integer(dtype)) return std::nullopt;
  // The vector approximations have only float32's accuracy.
  if (row == vector_opcodes.end() || (dtype == DType::float64 && computes_in_float32(row->second))) return std::nullopt;
  return row->second;
}

bool only_moves_bits(Function function) {
  return function == Function::neg || function == Function::abs || function == Function::min ||
         function == Function::max || function == Function::where;
}

Opcode reduce_opcode(Reduction reduction, bool is_horizontal) {
  switch (reduction) {
    case Reduction::sum: return is_horizontal ? Opcode::horizontal_sum : Opcode::vertical_sum;
    case Reduction::max: return is_horizontal ? Opcode::horizontal_max : Opcode::vertical_max;
    case Reduction::min: return is_horizontal ? Opcode::horizontal_min : Opcode::vertical_min;
    case Reduction::mean:
    case Reduction::variance: break;
  }
  return is_horizontal ? Opcode::horizontal_moments : Opcode::vertical_moments;
}

ScalarFunction scalar_rounding(DType dtype) {
  switch (dtype) {
    case DType::float16: return rounded<DType::float16>;
    case DType::bfloat16: return rounded<DType::bfloat16>;
    case DType::float8_e4m3fn: return rounded<DType::float8_e4m3fn>;
    case DType::float8_e5m2: return rounded<DType::float8_e5m2>;
    case DType::float32: return rounded<DType::float32>;
    case DType::float64: return rounded<DType::float64>;
    case DType::int8: return rounded<DType::int8>;
    case DType::float4_e2m1fn: return rounded<DType::float4_e2m1fn>;
    case DType::float8_e8m0fnu: return rounded<DType::float8_e8m0fnu>;
    default: return rounded<DType::boolean>;
  }
}

}  // namespace normrun::cpu
