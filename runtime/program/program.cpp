#include "program/program.hpp"

namespace normrun {

std::vector<int> count_uses(const Program& program) {
  std::vector<int> uses(program.instructions.size());
  for (const ValueId collective : program.collectives) ++uses[collective];
  for (const Binding& binding : program.bindings) uses[binding.value] += binding.role == Binding::Role::output ? 1 : 0;
  for (ValueId value = count_of(uses) - 1; value >= 0; --value) {
    for (const ValueId operand : program[value].operands) uses[operand] += uses[value] != 0 ? 1 : 0;
  }
  return uses;
}

}  // namespace normrun
