#include "compiler/simplify/decisions.hpp"

#include "base/algorithms.hpp"

namespace normrun {
namespace {

bool decides_on(const Instruction& instruction, int side) {
  if (instruction.primitive == Primitive::cast) return !is_float(instruction.dtype);
  if (instruction.computes(Pointwise::where)) return side == 0;
  return instruction.primitive == Primitive::pointwise &&
         (is_step_function(instruction.function) || instruction.function == Pointwise::mod);
}

}  // namespace

void mark_deciding_quotients(Program& program) {
  const std::vector<int> uses = count_uses(program);
  std::vector<bool> reaches_decision(uses.size());
  for (ValueId value = count_of(uses) - 1; value >= 0; --value) {
    Instruction& instruction = program.instructions[value];
    if (uses[value] == 0) continue;
    instruction.is_exact |= reaches_decision[value] && instruction.computes(Pointwise::div);
    for (int side = 0; side < count_of(instruction.operands); ++side) {
      if (reaches_decision[value] || decides_on(instruction, side)) reaches_decision[instruction.operands[side]] = true;
    }
  }
}

}  // namespace normrun
