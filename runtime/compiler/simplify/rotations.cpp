#include "compiler/simplify/rotations.hpp"

#include <array>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/simplify/rewriter.hpp"

namespace normrun {
namespace {

/// Each holds the negative of any of its values.
constexpr std::array signed_floats{DType::float16, DType::bfloat16, DType::float32, DType::float64};

struct SignedSlice {
  Value slice;
  double sign = 1;
  /// The negations, casts and reshapes on the way.
  std::vector<Value> steps{};
};

/// Looks through negations, casts that lose nothing, and reshapes that undo each other, as `unbind` and `stack` do.
std::optional<SignedSlice> as_signed_slice(Value part) {
  Builder& builder = part.builder();
  SignedSlice found{part};
  while (builder[found.slice.id()].primitive != Primitive::slice) {
    const Instruction& step = builder[found.slice.id()];
    if (step.primitive != Primitive::cast && step.primitive != Primitive::reshape && !step.computes(Pointwise::neg))
      return std::nullopt;
    if (step.computes(Pointwise::neg)) found.sign = -found.sign;
    found.steps.push_back(std::exchange(found.slice, {builder, step.operands[0]}));
  }
  if (found.slice.shape() != part.shape()) return std::nullopt;
  const DType dtype = found.slice.dtype();
  const auto is_exact = [&](Value step) {
    return contains(signed_floats, step.dtype()) && holds_exactly(step.dtype(), dtype);
  };
  if (!contains(signed_floats, dtype) || !std::ranges::all_of(found.steps, is_exact)) return std::nullopt;
  return found;
}

/// `like` is a concat, whose parts these replace.
std::optional<Value> as_signed_swap(Rewriter& rewriter, Instruction like, Value first_part, Value second_part) {
  const auto first = as_signed_slice(first_part);
  const auto second = as_signed_slice(second_part);
  if (!first || !second) return std::nullopt;
  Builder& builder = rewriter.builder();
  like.operands = {first->slice.id(), second->slice.id()};
  like.dtype = first->slice.dtype();
  if (!swapped_value(builder.instructions(), like)) return std::nullopt;

  for (const auto& part : {*first, *second}) {
    for (const Value step : part.steps) rewriter.merge(step);
  }
  Shape half(like.shape.size() - like.axes[0], 1);
  half[0] = first->slice.shape()[like.axes[0]];
  builder.set_precision(carrier_of(like.dtype));
  const Value signs = builder.concat({builder.constant(first->sign, half), builder.constant(second->sign, half)}, 0);
  return builder.add(like).named("partner") * signs.named("sign");
}

/// concat(-x[half:], x[:half])
std::optional<Value> from_concat(Rewriter& rewriter, const Instruction& concat) {
  if (concat.primitive != Primitive::concat || concat.operands.size() != 2 ||
      swapped_value(rewriter.builder().instructions(), concat))
    return std::nullopt;
  return as_signed_swap(rewriter, concat, rewriter.operand(concat, 0), rewriter.operand(concat, 1));
}

/// concat(x[half:], 0) + concat(0, -x[:half]), the sum of two slices' gradients.
std::optional<Value> from_padded_halves(Rewriter& rewriter, const Instruction& total) {
  if (!total.computes(Pointwise::add)) return std::nullopt;
  Builder& builder = rewriter.builder();
  const auto is_padded = [&](const Instruction& concat, int side) {
    if (concat.primitive != Primitive::concat || concat.operands.size() != 2) return false;
    const Instruction& padding = builder[concat.operands[side]];
    return concat.shape == total.shape && padding.primitive == Primitive::constant && padding.number == 0;
  };
  for (const int side : {0, 1}) {
    const Instruction front = builder[total.operands[side]];
    const Instruction back = builder[total.operands[1 - side]];
    if (!is_padded(front, 1) || !is_padded(back, 0) || front.axes != back.axes) continue;
    const auto swap = as_signed_swap(rewriter, front, rewriter.operand(front, 0), rewriter.operand(back, 1));
    if (!swap) continue;
    for (const int operand : {0, 1}) rewriter.merge(rewriter.operand(total, operand));
    return *swap + 0.0;  // Adding the padding turns -0 into 0.
  }
  return std::nullopt;
}

}  // namespace

Program recognize_swaps(const Program& program) {
  return Rewriter::run(program, true, [](Rewriter& rewriter, const Instruction& instruction) {
    std::optional<Value> swap = from_concat(rewriter, instruction);
    if (!swap) swap = from_padded_halves(rewriter, instruction);
    return swap && swap->dtype() != instruction.dtype ? rewriter.builder().cast(*swap, instruction.dtype) : swap;
  });
}

}  // namespace normrun
