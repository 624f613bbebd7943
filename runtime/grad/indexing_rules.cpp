#include "grad/indexing_rules.hpp"

#include "base/algorithms.hpp"

namespace normrun {
namespace {

class IndexingRules {
 public:
  explicit IndexingRules(const Derivation& derivation)
      : given_(derivation),
        forward_(derivation.forward),
        instruction_(derivation.program[derivation.value]),
        axis_(instruction_.axes[0]),
        x_shape_(shape_of(0)) {}

  /// The gradient between zeros.
  Json slice() {
    const Size& length = instruction_.shape[axis_];
    if (instruction_.step != 1 || !length.is_static() || !x_shape_[axis_].is_static()) return scattered_back();
    const auto zeros = [&](std::int64_t count) {
      Shape shape = x_shape_;
      shape[axis_] = count;
      return forward_.filled(shape, 0);
    };
    const std::int64_t after = x_shape_[axis_].factor() - instruction_.start - length.factor();
    std::vector parts{given_.gradient};
    if (instruction_.start != 0) parts.insert(parts.begin(), zeros(instruction_.start));
    if (after != 0) parts.push_back(zeros(after));
    return op("concat", parts, {{"axis", axis_}});
  }

  Json concat(int part) {
    std::int64_t start = 0;
    for (int before = 0; before < part; ++before) start += shape_of(before)[axis_].factor();
    return op("slice", {given_.gradient},
              {{"axis", axis_}, {"start", start}, {"stop", start + shape_of(part)[axis_].factor()}});
  }

  /// A product with the indices' one-hot matrix. It adds up repeated indices in a fixed order, which atomics would not.
  Json gather() {
    const Size length = x_shape_[axis_];
    const Size count = element_count(shape_of(1));
    const Size outer = element_count(Shape(x_shape_.begin(), x_shape_.begin() + axis_));
    const Size inner = element_count(Shape(x_shape_.begin() + axis_ + 1, x_shape_.end()));
    const Json one_hot = op("eq", {forward_.reshaped(forward_.sequence(0, 1, length), {length}, {length, 1}),
                                   forward_.reshaped(indices(), shape_of(1), {1, count})});
    const Json rows = forward_.reshaped(op("identity", {given_.gradient}), instruction_.shape, {outer, count, inner});
    return forward_.reshaped(op("matmul", {one_hot, rows}), {outer, length, inner}, x_shape_);
  }

  Json scatter(int operand) {
    return operand == 0 ? op("scatter", {given_.gradient, indices(), 0}) : op("gather", {given_.gradient, indices()});
  }

 private:
  const Shape& shape_of(int side) const { return given_.program[instruction_.operands[side]].shape; }
  Json indices() { return forward_.operand(instruction_.operands[1]); }
  Json op(const char* name, const std::vector<Json>& inputs, const Json& attributes = Json::object()) {
    return given_.writer.apply(name, inputs, attributes);
  }

  /// For a slice with a step, or with a size that varies.
  Json scattered_back() {
    std::vector<int> permutation = normrun::indices(0, count_of(x_shape_));
    std::swap(permutation[0], permutation[axis_]);
    const auto swapped = [&](const Json& x) { return axis_ == 0 ? x : op("transpose", {x}, {{"perm", permutation}}); };
    const Json places =
        forward_.sequence(instruction_.start, instruction_.step, instruction_.shape[axis_], x_shape_[axis_]);
    return swapped(op("scatter", {swapped(forward_.filled(x_shape_, 0)), places, swapped(given_.gradient)}));
  }

  const Derivation& given_;
  ForwardValues& forward_;
  const Instruction& instruction_;
  int axis_;
  const Shape& x_shape_;
};

}  // namespace

Json indexing_gradient(const Derivation& derivation, int operand) {
  IndexingRules rules(derivation);
  const Primitive primitive = derivation.program[derivation.value].primitive;
  return primitive == Primitive::slice    ? rules.slice()
         : primitive == Primitive::concat ? rules.concat(operand)
         : primitive == Primitive::gather ? rules.gather()
                                          : rules.scatter(operand);
}

}  // namespace normrun
