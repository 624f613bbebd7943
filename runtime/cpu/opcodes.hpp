#pragma once

#include <optional>

#include "cpu/routine.hpp"
#include "normrun/dtype.hpp"
#include "program/functions.hpp"

/// Which instruction does what. Where there is none, a function is called for each element.
namespace normrun::cpu {

using ScalarFunction = double (*)(double, double);

std::optional<Opcode> load_opcode(DType dtype, bool in_float64);
std::optional<Opcode> store_opcode(DType dtype, bool in_float64);
std::optional<Opcode> round_opcode(DType dtype, bool in_float64);
std::optional<Opcode> unary_opcode(Function function, bool in_float64);
/// `swapped` has the second operand in the register.
Opcode binary_opcode(Function function, bool swapped);
Opcode reduce_opcode(Reduction reduction, bool along_line);

ScalarFunction scalar_function(Function function);
ScalarFunction scalar_rounding(DType dtype);

}  // namespace normrun::cpu
