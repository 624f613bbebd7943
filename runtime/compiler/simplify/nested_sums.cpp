#include "compiler/simplify/nested_sums.hpp"

#include "base/algorithms.hpp"
#include "compiler/simplify/rewriter.hpp"

namespace normrun {
namespace {

Value behind_reshapes(Value x) {
  const Instruction& source = x.builder()[x.id()];
  return source.primitive == Primitive::reshape ? behind_reshapes({x.builder(), source.operands[0]}) : x;
}

Shape with_last_axis(Shape shape, const Size& extent) {
  shape.push_back(extent);
  return shape;
}

/// If `x` is a sum over the last axes of a tensor: that tensor, reshaped to x's shape plus one axis for the summands.
std::optional<Value> summands_of(Value x, DType precision) {
  const Instruction inner = x.builder()[behind_reshapes(x).id()];
  if (inner.primitive != Primitive::reduce || inner.reduction != Reduction::sum || inner.dtype != precision)
    return std::nullopt;
  const Value summands(x.builder(), inner.operands[0]);
  const Size length = extent_of(summands.shape(), inner.axes);
  if (length != extent_of(summands.shape(), indices(inner.axes.front(), summands.rank()))) return std::nullopt;
  return reshape(summands, with_last_axis(x.shape(), length));
}

std::optional<Value> flatten(Rewriter& rewriter, const Instruction& outer) {
  // A sum over the first axis is a parameter's gradient, which nothing in the kernel waits for.
  if (outer.primitive != Primitive::reduce || outer.reduction != Reduction::sum || outer.axes.front() == 0)
    return std::nullopt;
  const Value weighted = rewriter.operand(outer, 0);
  const Value product = behind_reshapes(weighted);
  const std::vector<Value> factors = rewriter.match(product, Pointwise::mul);
  for (std::size_t side = 0; side < factors.size(); ++side) {
    const std::optional<Value> summands = summands_of(factors[side], outer.dtype);
    if (!summands || factors[side].shape() != product.shape()) continue;
    const Value weight = factors[1 - side];
    const Value terms = *summands * reshape(weight, with_last_axis(weight.shape(), 1));
    std::vector<int> axes = outer.axes;
    axes.push_back(weighted.rank());
    rewriter.merge(product);
    return reshape(sum(reshape(terms, with_last_axis(weighted.shape(), terms.shape().back())), axes), outer.shape);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Program> flatten_nested_sums(const Program& program) {
  bool has_changed = false;
  Program result = Rewriter::run(program, true, [&](Rewriter& rewriter, const Instruction& instruction) {
    const std::optional<Value> replacement = flatten(rewriter, instruction);
    has_changed |= replacement.has_value();
    return replacement;
  });
  return has_changed ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace normrun
