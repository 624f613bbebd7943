// Generates a microkernel for a run of steps that the catalog lacks. It takes only opcodes of a few instructions, whose
// results IEEE 754 fixes. The others outweigh a call of their own.
#pragma once

#include "cpu/chain.hpp"

namespace normrun::cpu::jit {

/// A `Source` can number this many steps.
constexpr int max_steps = 127;
/// The vector registers that hold results and horizontal sums.
constexpr int max_values = 10;

/// False in float64, before AVX2, off x86-64, in a build without Xbyak, and where executable memory is forbidden.
bool is_available(const CompiledMicrokernels& compiled);
bool supports(Opcode opcode);

/// The arguments are built into the code.
Chain::Link generate(std::span<const Step> steps, std::span<const StepArguments> arguments, int group);

}  // namespace normrun::cpu::jit
