#include "compiler/simplify/short_sums.hpp"

#include "base/algorithms.hpp"
#include "compiler/simplify/rewriter.hpp"

namespace normrun {

Program unroll_short_sums(const Program& program) {
  const std::vector<bool> precedes_reduction = find_values_before(Primitive::reduce, program);
  const std::vector<bool> precedes_join = find_values_before(Primitive::concat, program);
  return Rewriter::run(program, true, [&](Rewriter& rewriter, const Instruction& total) -> std::optional<Value> {
    if (total.primitive != Primitive::reduce || total.reduction != Reduction::sum || total.axes.size() != 1 ||
        !(precedes_reduction[rewriter.original()] || precedes_join[rewriter.original()]))
      return std::nullopt;
    const Value summands = rewriter.operand(total, 0);
    const int axis = total.axes[0];
    // Another reader would mean that the sum is a norm's own, whose kernel holds the summands anyway.
    if (!is_short_axis(summands.shape(), axis) || !rewriter.has_one_use(summands)) return std::nullopt;
    Builder& builder = rewriter.builder();
    Value result = builder.slice(summands, axis, 0, 1) + 0.0;  // A sum starts from 0, which turns -0 into 0.
    for (int index = 1; index < summands.shape()[axis].factor(); ++index)
      result = result + builder.slice(summands, axis, index, 1);
    return result;
  });
}

}  // namespace normrun
