#pragma once

#include <optional>

#include "cpu/loops.hpp"
#include "normrun/dtype.hpp"
#include "program/functions.hpp"

/// Maps dtypes, functions and reductions to opcodes. Where there is none, the emitter calls a line function.
namespace normrun::cpu {

std::optional<Opcode> load_opcode(DType dtype, bool in_float64);
std::optional<Opcode> store_opcode(DType dtype, bool in_float64);
std::optional<Opcode> round_opcode(DType dtype, bool in_float64);
/// `dtype` is the term's, not the loop's, so that a term is computed the same way in loops of either precision.
std::optional<Opcode> function_opcode(Pointwise function, DType dtype);
/// Whether a result has the bits of an operand, but for the sign.
bool only_moves_bits(Pointwise function);
Opcode reduce_opcode(Reduction reduction, bool is_horizontal);

}  // namespace normrun::cpu
