#include "program/program.hpp"

#include "base/blocked_layout.hpp"

namespace normrun {

std::int64_t span_of(const Binding& binding, SymbolValues sizes) {
  if (binding.is_blocked) return blocked_elements(binding.shape).value(sizes);
  return span_of(evaluate(binding.shape, sizes), evaluate(binding.strides, sizes));
}

std::vector<int> count_uses(const Program& program) {
  std::vector<int> uses(program.instructions.size());
  for (const ValueId collective : program.collectives) ++uses[collective];
  for (const Binding& binding : program.bindings) uses[binding.value] += binding.role == Binding::Role::output ? 1 : 0;
  for (ValueId value = count_of(uses) - 1; value >= 0; --value) {
    for (const ValueId operand : program[value].operands) uses[operand] += uses[value] != 0 ? 1 : 0;
  }
  return uses;
}

std::optional<ValueId> swapped_value(const std::vector<Instruction>& instructions, const Instruction& concat) {
  if (concat.operands.size() != 2) return std::nullopt;
  const Instruction& second = instructions[concat.operands[0]];
  const Instruction& first = instructions[concat.operands[1]];
  const auto is_half = [&](const Instruction& part) {
    return part.primitive == Primitive::slice && part.axes == concat.axes && part.step == 1 &&
           part.shape == first.shape && part.operands == first.operands;
  };
  const bool swaps = is_half(first) && is_half(second) && instructions[first.operands[0]].shape == concat.shape &&
                     first.start == 0 && first.shape[concat.axes[0]] == second.start;
  return swaps ? std::optional(first.operands[0]) : std::nullopt;
}

}  // namespace normrun
