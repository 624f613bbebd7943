#include "harness/slicing.hpp"

#include "base/algorithms.hpp"

namespace normrun {
namespace {

/// Follows one axis of an output back to the inputs.
class AxisTracer {
 public:
  explicit AxisTracer(const Program& program) : program_(program), sizes_(program.largest_sizes()) {}

  std::optional<std::map<ValueId, int>> trace(ValueId output, int axis) && {
    needs_[output] = axis;
    for (ValueId value = output; value >= 0; --value) {
      if (!needs_.contains(value)) continue;
      const Instruction& instruction = program_[value];
      const bool is_table = instruction.primitive == Primitive::iota ||
                            (instruction.primitive == Primitive::input &&
                             program_.bindings[instruction.binding].role == Binding::Role::constant);
      if (instruction.primitive == Primitive::collective || (is_table && needs_[value] != whole)) return std::nullopt;
      for (int side = 0; side < count_of(instruction.operands); ++side) {
        const int need = needs_[value] == whole ? whole : operand_axis(instruction, needs_[value], side);
        if (need == lost || needs_.try_emplace(instruction.operands[side], need).first->second != need)
          return std::nullopt;
      }
    }
    std::erase_if(needs_, [](const auto& need) { return need.second == whole; });
    return std::move(needs_);
  }

 private:
  /// In place of an axis: all of the value is needed, or a reshape has mixed the axis with others.
  static constexpr int whole = -1;
  static constexpr int lost = -2;

  int gathered_axis(const Instruction& gather, int axis, int side) const {
    const int first = gather.axes[0];
    const int taken = count_of(program_[gather.operands[1]].shape);
    if (axis >= first && axis < first + taken) return side == 1 ? axis - first : whole;
    return side == 1 ? whole : axis < first ? axis : axis - taken + 1;
  }

  int operand_axis(const Instruction& instruction, int axis, int side) const {
    const Extents result = evaluate(instruction.shape, sizes_);
    const Extents operand = evaluate(program_[instruction.operands[side]].shape, sizes_);
    if (instruction.primitive == Primitive::transpose) return instruction.axes[axis];
    if (instruction.primitive == Primitive::reshape) {
      const auto before = [](const Extents& extents, int end) {
        return element_count(Extents(extents.begin(), extents.begin() + end));
      };
      for (int own = 0; own < count_of(operand); ++own) {
        if (operand[own] == result[axis] && before(operand, own) == before(result, axis)) return own;
      }
      return lost;
    }
    if (instruction.primitive == Primitive::gather) return gathered_axis(instruction, axis, side);
    // A place along these depends on more than the same place of the operands.
    const bool is_indexed =
        instruction.primitive >= Primitive::slice && instruction.primitive <= Primitive::scatter_add;
    if (instruction.primitive == Primitive::random || (is_indexed && axis == instruction.axes[0])) return lost;
    if (is_indexed && instruction.primitive >= Primitive::scatter && side == 1) return whole;
    const int from_end = count_of(result) - axis;
    if (instruction.primitive == Primitive::matmul && from_end == side + 1) return whole;
    const int own = count_of(operand) - from_end;
    return own >= 0 && operand[own] != 1 ? own : whole;
  }

  const Program& program_;
  Extents sizes_;
  std::map<ValueId, int> needs_;
};

}  // namespace

std::optional<Slicing> find_slicing(const Program& program, int output) {
  const ValueId value = program.bindings[output].value;
  const Extents extents = evaluate(program[value].shape, program.largest_sizes());
  std::vector<int> axes = indices(0, count_of(extents));
  std::ranges::stable_sort(axes, std::greater{}, [&](int axis) { return extents[axis]; });
  for (const int axis : axes) {
    if (extents[axis] <= 2) break;
    if (auto traced = AxisTracer(program).trace(value, axis)) return Slicing{output, std::move(*traced)};
  }
  return std::nullopt;
}

Program sliced(Program program, const Slicing& slicing, std::int64_t count) {
  for (const auto& [value, axis] : slicing.axes) program.instructions[value].shape[axis] = count;
  for (int index = 0; index < count_of(program.bindings); ++index) {
    Binding& binding = program.bindings[index];
    // As inputs that nothing reads, the other outputs fall away.
    if (binding.role == Binding::Role::output && index != slicing.output) binding.role = Binding::Role::input;
    if (binding.role == Binding::Role::constant) continue;
    if (slicing.axes.contains(binding.value)) binding.shape = program[binding.value].shape;
    binding.strides = contiguous_strides(binding.shape);
    binding.is_blocked = false;
    binding.updates.reset();
  }
  return program;
}

}  // namespace normrun
