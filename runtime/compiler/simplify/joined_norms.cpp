#include "compiler/simplify/joined_norms.hpp"

#include <set>

#include "base/algorithms.hpp"
#include "compiler/simplify/rewriter.hpp"

namespace normrun {
namespace {

/// For each value, the latest reduction that it follows from, or -1.
std::vector<ValueId> find_latest_reductions(const Program& program) {
  std::vector<ValueId> latest;
  for (const Instruction& instruction : program.instructions) {
    ValueId found = instruction.primitive == Primitive::reduce ? count_of(latest) : -1;
    for (const ValueId operand : instruction.operands) found = std::max(found, latest[operand]);
    latest.push_back(instruction.is_library_call() ? -1 : found);
  }
  return latest;
}

class JoinSinker {
 public:
  explicit JoinSinker(const Program& program)
      : program_(program),
        latest_(find_latest_reductions(program)),
        precedes_reduction_(find_values_before(Primitive::reduce, program)) {}

  std::optional<Value> rewrite(Rewriter& rewriter, const Instruction& instruction) {
    const auto join =
        std::ranges::find_if(instruction.operands, [&](ValueId operand) { return joins_.contains(operand); });
    std::optional<Value> result;
    if (join != instruction.operands.end()) {
      result = in_parts(rewriter.builder(), instruction, Instruction(rewriter.builder()[*join]));
    } else if (joins_norms(rewriter.original())) {
      result = rewriter.builder().add(instruction);
    }
    if (result) joins_.insert(result->id());
    return result;
  }

 private:
  /// Whether the value is a concat whose parts each follow a reduction of their own. A later norm needs it whole.
  bool joins_norms(ValueId value) const {
    const Instruction& concat = program_[value];
    if (concat.primitive != Primitive::concat || precedes_reduction_[value]) return false;
    std::set<ValueId> seen{-1};
    return std::ranges::all_of(concat.operands, [&](ValueId part) { return seen.insert(latest_[part]).second; });
  }

  /// The axis of the instruction's result along which the join's parts then lie, if they stay whole.
  static std::optional<int> axis_after(const Instruction& instruction, const Instruction& join) {
    const int axis = join.axes[0];
    const auto outside = [](const Shape& shape, int end) {
      return element_count(Shape(shape.begin(), shape.begin() + end));
    };
    switch (instruction.primitive) {
      case Primitive::pointwise:
      case Primitive::cast: return axis + count_of(instruction.shape) - count_of(join.shape);
      case Primitive::slice:
      case Primitive::concat: return instruction.axes[0] != axis ? std::optional(axis) : std::nullopt;
      case Primitive::transpose: return std::ranges::find(instruction.axes, axis) - instruction.axes.begin();
      case Primitive::reshape:
        for (int after = 0; after < count_of(instruction.shape); ++after) {
          if (instruction.shape[after] == join.shape[axis] &&
              outside(instruction.shape, after) == outside(join.shape, axis))
            return after;
        }
        return std::nullopt;
      default: return std::nullopt;
    }
  }

  /// The stretch of an operand that meets one part. If the operand is a join with that very part, it is the part.
  static Value stretch_of(Value operand, int axis, std::int64_t start, const Size& length) {
    Builder& builder = operand.builder();
    if (axis < 0 || operand.shape()[axis] == 1) return operand;
    const Instruction concat = builder[operand.id()];
    if (concat.primitive == Primitive::concat && concat.axes[0] == axis) {
      std::int64_t place = 0;
      for (const ValueId part : concat.operands) {
        if (place == start && builder[part].shape[axis] == length) return {builder, part};
        place += builder[part].shape[axis].factor();
      }
    }
    return builder.slice(operand, axis, start, length);
  }

  static std::optional<Value> in_parts(Builder& builder, const Instruction& instruction, const Instruction& join) {
    const std::optional<int> axis = axis_after(instruction, join);
    if (!axis) return std::nullopt;
    Instruction joined{
        .primitive = Primitive::concat, .dtype = instruction.dtype, .shape = instruction.shape, .axes = {*axis}};
    std::int64_t start = 0;
    for (const ValueId part : join.operands) {
      Instruction share = instruction;
      const Size length = share.shape[*axis] = builder[part].shape[join.axes[0]];
      for (ValueId& id : share.operands) {
        const Value operand(builder, id);
        const int own_axis =
            instruction.is_view() ? join.axes[0] : *axis + operand.rank() - count_of(instruction.shape);
        id = stretch_of(operand, own_axis, start, length).id();
      }
      joined.operands.push_back(builder.add(share).id());
      builder[joined.operands.back()].is_exact |= instruction.is_exact;
      start += length.factor();
    }
    return builder.add(joined);
  }

  const Program& program_;
  std::vector<ValueId> latest_;
  std::vector<bool> precedes_reduction_;
  /// The concats of the new program that sink further.
  std::set<ValueId> joins_;
};

}  // namespace

Program sink_joins_of_norms(const Program& program) {
  JoinSinker sinker(program);
  return Rewriter::run(program, true, [&](Rewriter& rewriter, const Instruction& instruction) {
    return sinker.rewrite(rewriter, instruction);
  });
}

}  // namespace normrun
