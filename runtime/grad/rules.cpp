// The gradient of each primitive, in ordinary nodes. Through these, every op has one.
#include "grad/rules.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "grad/indexing_rules.hpp"
#include "program/builder.hpp"

namespace normrun {
namespace {

class Rules {
 public:
  Rules(const Derivation& derivation, int side)
      : given_(derivation),
        instruction_(derivation.program[derivation.value]),
        side_(side),
        shape_(shape_of(side)),
        gradient_(derivation.gradient) {}

  Json apply() {
    switch (instruction_.primitive) {
      case Primitive::pointwise: return summed_to_shape(pointwise(), instruction_.shape);
      case Primitive::reshape: return given_.forward.reshaped(gradient_, instruction_.shape, shape_);
      case Primitive::transpose: return transposed_back();
      case Primitive::expand: return summed_to_shape(gradient_, instruction_.shape);
      case Primitive::slice:
      case Primitive::concat:
      case Primitive::gather:
      case Primitive::scatter:
      case Primitive::scatter_add: return indexing_gradient(given_, side_);
      case Primitive::reduce: return reduction();
      case Primitive::matmul: return product();
      case Primitive::collective: return op("all_reduce", {gradient_});
      case Primitive::cast: return gradient_;  // Rounding passes it straight through.
      case Primitive::input:
      case Primitive::constant:
      case Primitive::random:
      case Primitive::size:
      case Primitive::iota:
      case Primitive::drop_repeats:
      case Primitive::sum_repeats: break;
    }
    return no_rule();
  }

 private:
  static Json no_rule() {
    ensure(false, "a gradient was asked of an instruction that passes none");
    return {};
  }

  const Shape& shape_of(int side) const { return given_.program[instruction_.operands[side]].shape; }
  Json input(int side) { return given_.forward.operand(instruction_.operands[side]); }
  Json result() { return given_.forward.operand(given_.value); }
  Json op(const char* name, const std::vector<Json>& inputs, const Json& attributes = Json::object()) {
    return given_.writer.apply(name, inputs, attributes);
  }
  Json times(const Json& factor) { return op("mul", {gradient_, factor}); }

  /// Undoes the broadcast from the operand's shape to `from`.
  Json summed_to_shape(const Json& gradient, const Shape& from) {
    const int leading = count_of(from) - count_of(shape_);
    std::vector<int> axes = indices(0, count_of(from));
    std::erase_if(axes, [&](int axis) { return from[axis] == 1 || (axis >= leading && shape_[axis - leading] != 1); });
    if (leading > 0 && axes == indices(0, leading))
      return op("reduce_sum", {gradient}, {{"axes", axes}, {"keepdims", false}});
    return given_.forward.reshaped(axes.empty() ? gradient : op("reduce_sum", {gradient}, {{"axes", axes}}),
                                   reduced_shape(from, axes), shape_);
  }

  Json pointwise() {
    switch (instruction_.function) {
      case Pointwise::neg: return op("neg", {gradient_});
      case Pointwise::abs: return times(op("sub", {op("gt", {input(0), 0}), op("lt", {input(0), 0})}));
      case Pointwise::sqrt: return times(op("div", {0.5, result()}));
      case Pointwise::rsqrt: return times(op("mul", {op("pow", {result(), 3}), -0.5}));
      case Pointwise::exp: return times(result());
      case Pointwise::log: return op("div", {gradient_, input(0)});
      case Pointwise::exp2: return times(op("mul", {result(), std::numbers::ln2}));
      case Pointwise::log2: return op("div", {gradient_, op("mul", {input(0), std::numbers::ln2})});
      case Pointwise::sin: return times(op("cos", {input(0)}));
      case Pointwise::cos: return times(op("neg", {op("sin", {input(0)})}));
      case Pointwise::erf:
        return times(op("mul", {op("exp", {op("neg", {op("pow", {input(0), 2})})}), 2 * std::numbers::inv_sqrtpi}));
      case Pointwise::tanh: return op("tanh_backward", {gradient_, input(0)});
      case Pointwise::sigmoid: return op("sigmoid_backward", {gradient_, input(0)});
      case Pointwise::softplus: return times(op("sigmoid", {input(0)}));
      case Pointwise::add: return gradient_;
      case Pointwise::sub: return side_ == 0 ? gradient_ : op("neg", {gradient_});
      case Pointwise::mul: return times(input(1 - side_));
      case Pointwise::div:
        return side_ == 0 ? op("div", {gradient_, input(1)}) : times(op("div", {result(), op("neg", {input(1)})}));
      case Pointwise::mod: return side_ == 0 ? gradient_ : times(op("neg", {op("floor_div", {input(0), input(1)})}));
      case Pointwise::pow: return power();
      case Pointwise::min: return extreme("lt", "le");
      case Pointwise::max: return extreme("gt", "ge");
      case Pointwise::where:
        return op("where", {input(0), side_ == 1 ? gradient_ : Json(0), side_ == 1 ? Json(0) : gradient_});
      // Step functions pass no gradient (see `is_differentiable`).
      case Pointwise::gt:
      case Pointwise::ge:
      case Pointwise::eq:
      case Pointwise::round:
      case Pointwise::floor:
      case Pointwise::ceil:
      case Pointwise::floor_div:
      // Only the compiler makes these, after gradients are derived.
      case Pointwise::normal_cdf:
      case Pointwise::fmadd:
      case Pointwise::fmsub:
      case Pointwise::fnmadd: break;
    }
    return no_rule();
  }

  /// 0 where the formulas would multiply 0 by an infinity.
  Json power() {
    const Json slope = side_ == 0 ? op("mul", {input(1), op("pow", {input(0), op("sub", {input(1), 1})})})
                                  : op("mul", {result(), op("log", {input(0)})});
    return times(op("where", {input(1 - side_), slope, 0}));
  }

  /// At a tie, each operand gets half of the gradient. If the other operand needs no gradient, this one gets all of it.
  Json extreme(const char* wins, const char* wins_or_ties) {
    const Json own = input(side_);
    const Json other = input(1 - side_);
    const Json reaches = op(wins_or_ties, {own, other});
    if (!given_.is_active[instruction_.operands[1 - side_]]) return op("where", {reaches, gradient_, 0});
    return op("where", {reaches, op("where", {op(wins, {own, other}), gradient_, times(0.5)}), 0});
  }

  Json transposed_back() {
    std::vector<int> inverse(instruction_.axes.size());
    for (int axis = 0; axis < count_of(inverse); ++axis) inverse[instruction_.axes[axis]] = axis;
    return op("transpose", {gradient_}, {{"perm", inverse}});
  }

  Json reduction() {
    const Json axes = {{"axes", instruction_.axes}};
    switch (instruction_.reduction) {
      case Reduction::sum: return times(given_.forward.ones(shape_));
      case Reduction::max:
      case Reduction::min: {
        const Json is_extreme = op("eq", {input(0), result()});
        return op("where", {is_extreme, op("div", {gradient_, op("reduce_sum", {is_extreme}, axes)}), 0});
      }
      case Reduction::mean:
      case Reduction::variance: break;
    }
    const Json share = op("div", {gradient_, given_.forward.divisor(instruction_)});
    if (instruction_.reduction == Reduction::mean) return op("mul", {share, given_.forward.ones(shape_)});
    return op("mul", {op("sub", {input(0), given_.forward.mean(input(0), instruction_)}), op("mul", {share, 2})});
  }

  Json transposed(const Json& matrices, int rank) {
    std::vector<int> permutation = indices(0, rank);
    std::swap(permutation[rank - 2], permutation[rank - 1]);
    return op("transpose", {matrices}, {{"perm", permutation}});
  }

  Json product() {
    // Undeclared, the gradient takes the dtype of the operand that it meets.
    Json gradient = op("identity", {gradient_});
    Json other = input(1 - side_);
    Shape shape = instruction_.shape;
    int rank = count_of(shape_of(1 - side_));
    if (side_ == 1 && element_count(Shape(shape_.begin(), shape_.end() - 2)) == 1) {
      // A weight's gradient sums over the batch, which one tall product does by itself.
      const Size rows = element_count(Shape(shape.begin(), shape.end() - 1));
      other = given_.forward.reshaped(other, shape_of(0), {rows, shape_of(0).back()});
      gradient = given_.forward.reshaped(gradient, shape, {rows, shape.back()});
      shape.resize(rank = 2);
    }
    std::copy(shape_.end() - 2, shape_.end(), shape.end() - 2);
    other = transposed(other, rank);
    const Json whole = op("matmul", side_ == 0 ? std::vector{gradient, other} : std::vector{other, gradient});
    return shape.size() < shape_.size() ? given_.forward.reshaped(whole, shape, shape_) : summed_to_shape(whole, shape);
  }

  const Derivation& given_;
  const Instruction& instruction_;
  int side_;
  const Shape& shape_;
  const Json& gradient_;
};

}  // namespace

bool is_differentiable(const Instruction& instruction, int operand) {
  if (instruction.stops_gradient || is_integer(instruction.dtype) || is_boolean(instruction.dtype)) return false;
  if (instruction.primitive != Primitive::pointwise) return true;
  return !is_step_function(instruction.function) && (instruction.function != Pointwise::where || operand != 0);
}

Json operand_gradient(const Derivation& derivation, int operand) { return Rules(derivation, operand).apply(); }

}  // namespace normrun
