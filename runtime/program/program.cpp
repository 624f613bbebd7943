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

std::vector<bool> find_values_before(Primitive primitive, const Program& program) {
  const std::vector<int> uses = count_uses(program);
  std::vector<bool> found(uses.size());
  for (ValueId value = count_of(uses) - 1; value >= 0; --value) {
    const Instruction& instruction = program[value];
    if (uses[value] == 0 || instruction.is_library_call()) continue;
    for (const ValueId operand : instruction.operands)
      found[operand] = found[operand] || found[value] || instruction.primitive == primitive;
  }
  return found;
}

bool is_short_axis(const Shape& shape, int axis) {
  constexpr std::int64_t most_indices = 8;
  constexpr std::int64_t least_inside = 16;
  return axis > 0 && shape[axis].is_static() && shape[axis].factor() > 1 && shape[axis].factor() <= most_indices &&
         element_count(Shape(shape.begin() + axis + 1, shape.end())).nominal() >= least_inside;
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
