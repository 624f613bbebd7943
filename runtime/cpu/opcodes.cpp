#include "cpu/opcodes.hpp"

#include <algorithm>

#include "base/dtype.hpp"

namespace normrun::cpu {
namespace {

/// The functions that microkernels can fuse. Any other is a call of a line function.
constexpr auto vector_opcodes = std::to_array<std::pair<Pointwise, Opcode>>({
    {Pointwise::add, Opcode::add},
    {Pointwise::sub, Opcode::sub},
    {Pointwise::mul, Opcode::mul},
    {Pointwise::div, Opcode::div},
    {Pointwise::min, Opcode::min},
    {Pointwise::max, Opcode::max},
    {Pointwise::gt, Opcode::gt},
    {Pointwise::ge, Opcode::ge},
    {Pointwise::eq, Opcode::eq},
    {Pointwise::where, Opcode::select},
    {Pointwise::fmadd, Opcode::fmadd},
    {Pointwise::fmsub, Opcode::fmsub},
    {Pointwise::fnmadd, Opcode::fnmadd},
    {Pointwise::neg, Opcode::neg},
    {Pointwise::abs, Opcode::abs},
    {Pointwise::sqrt, Opcode::sqrt},
    {Pointwise::exp, Opcode::exp},
    {Pointwise::erf, Opcode::erf},
    {Pointwise::tanh, Opcode::tanh},
    {Pointwise::sigmoid, Opcode::sigmoid},
    {Pointwise::normal_cdf, Opcode::normal_cdf},
});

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

std::optional<Opcode> function_opcode(Pointwise function, DType dtype) {
  const auto* row = std::ranges::find(vector_opcodes, function, &std::pair<Pointwise, Opcode>::first);
  if (is_integer(dtype)) return std::nullopt;
  // The vector approximations have only float32's accuracy.
  if (row == vector_opcodes.end() || (dtype == DType::float64 && computes_in_float32(row->second))) return std::nullopt;
  return row->second;
}

bool only_moves_bits(Pointwise function) {
  return function == Pointwise::neg || function == Pointwise::abs || function == Pointwise::min ||
         function == Pointwise::max || function == Pointwise::where;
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

}  // namespace normrun::cpu
