#pragma once

#include <optional>

#include "cpu/loops.hpp"
#include "normrun/dtype.hpp"
#include "program/functions.hpp"

/// Which instruction does what. Where there is none, a function is called for each element.
namespace normrun::cpu {

std::optional<Opcode> load_opcode(DType dtype, bool in_float64);
std::optional<Opcode> store_opcode(DType dtype, bool in_float64);
std::optional<Opcode> round_opcode(DType dtype, bool in_float64);
std::optional<Opcode> unary_opcode(Function function, bool of_float64);
/// For two operands or three. `has_bound` says that the second is a constant, and no NaN.
Opcode opcode_of(Function function, bool has_bound);
/// Whether a result has the bits of an operand, but for the sign.
bool only_moves_bits(Function function);
Opcode reduce_opcode(Reduction reduction, bool along_line);

ScalarFunction scalar_function(Function function);
ScalarFunction scalar_rounding(DType dtype);

}  // namespace normrun::cpu
