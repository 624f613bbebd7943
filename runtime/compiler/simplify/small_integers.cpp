#include "compiler/simplify/small_integers.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/simplify/rewriter.hpp"

namespace normrun {
namespace {

class SmallIntegers {
 public:
  std::optional<Value> operator()(Rewriter& rewriter, const Instruction& instruction) {
    if (instruction.operands.empty()) return std::nullopt;
    Builder& builder = rewriter.builder();
    const Value first = rewriter.operand(instruction, 0);
    if (!is_integer(instruction.dtype)) {
      if (instruction.primitive != Primitive::cast || !floats_.contains(first.id())) return std::nullopt;
      return builder.cast(as_float(first), instruction.dtype);
    }
    const InPrecision real(builder, DType::float32);
    const std::optional<Value> result = in_float32(instruction, first);
    if (!result) return std::nullopt;
    const Value integer = builder.cast(*result, instruction.dtype);
    floats_[integer.id()] = result->id();
    return integer;
  }

 private:
  /// The instruction's integers as floats, if those are exact and small.
  std::optional<Value> in_float32(const Instruction& instruction, Value first) const {
    Builder& builder = first.builder();
    const auto small = [&](ValueId operand) { return is_small({builder, operand}); };
    const std::vector<ValueId>& operands = instruction.operands;
    if (instruction.primitive == Primitive::cast && is_boolean(first.dtype()))
      return builder.cast(first, DType::float32);
    if (instruction.is_view() && floats_.contains(first.id())) {
      Instruction view = instruction;
      view.dtype = as_float(first).dtype();
      view.operands = {as_float(first).id()};
      return builder.add(view);
    }
    const bool takes_extreme = instruction.reduction == Reduction::min || instruction.reduction == Reduction::max;
    if (instruction.primitive == Primitive::reduce && takes_extreme && small(first.id()) &&
        !builder.is_empty(first.shape()))
      return builder.reduce(instruction.reduction, as_float(first), instruction.axes, false);

    const auto computes = [&](auto... functions) { return (instruction.computes(functions) || ...); };
    const bool is_exact =
        (computes(Pointwise::gt, Pointwise::ge, Pointwise::eq) && std::ranges::any_of(operands, small)) ||
        (computes(Pointwise::min, Pointwise::max) && std::ranges::all_of(operands, small)) ||
        (computes(Pointwise::where) && small(operands[1]) && small(operands[2]));
    if (!is_exact) return std::nullopt;
    return builder.pointwise(instruction.function, map_to_vector(operands, [&](ValueId operand) {
                               return as_float({builder, operand});
                             }));
  }

  bool is_small(Value x) const {
    constexpr std::int64_t limit = 1 << 24;
    const Instruction& source = x.builder()[x.id()];
    if (floats_.contains(x.id())) return true;
    if (source.is_view()) return is_small({x.builder(), source.operands[0]});
    if (source.primitive == Primitive::constant) return std::fabs(source.number.real()) < limit;
    if (source.primitive == Primitive::size) return x.builder().extents({source.size})[0] < limit;
    return source.primitive == Primitive::iota && x.builder().extents(source.shape)[0] < limit;
  }

  Value as_float(Value x) const {
    return floats_.contains(x.id()) ? Value(x.builder(), floats_.at(x.id())) : x.builder().cast(x, DType::float32);
  }

  /// By integer of the new program: the same values as floats.
  std::map<ValueId, ValueId> floats_;
};

}  // namespace

Program select_small_integers_as_floats(const Program& program) {
  return Rewriter::run(program, true, SmallIntegers());
}

}  // namespace normrun
