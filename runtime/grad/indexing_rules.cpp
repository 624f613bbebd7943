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
    const bool has_room = instruction_.step == 1 || count_of(x_shape_) < highest_rank;
    if (!has_room || !length.is_static() || !x_shape_[axis_].is_static()) return scattered_back();
    const std::int64_t step = length == 0 ? 1 : instruction_.step;
    const std::int64_t after = x_shape_[axis_].factor() - instruction_.start - length.factor() * step;
    return op("pad", {step == 1 ? given_.gradient : spread()},
              {{"axis", axis_}, {"before", instruction_.start}, {"after", after}});
  }

  Json concat(int part) {
    std::int64_t start = 0;
    for (int before = 0; before < part; ++before) start += shape_of(before)[axis_].factor();
    return op("slice", {given_.gradient},
              {{"axis", axis_}, {"start", start}, {"stop", start + shape_of(part)[axis_].factor()}});
  }

  /// Each row of the gradient is added to the row that it was taken from.
  Json gather() {
    const Size count = element_count(shape_of(1));
    Shape taken = x_shape_;
    taken[axis_] = count;
    const Json rows = forward_.reshaped(given_.gradient, instruction_.shape, taken);
    return into_zeros("scatter_add", forward_.reshaped(indices(), shape_of(1), {count}), rows);
  }

  Json scatter(int operand) {
    if (operand == 0) return op("scatter", {given_.gradient, indices(), 0});
    const Json rows = op("gather", {given_.gradient, indices()});
    return instruction_.has_unique_indices ? rows : op("where", {is_last_of_its_index(), rows, 0});
  }

  Json scatter_add(int operand) { return operand == 0 ? given_.gradient : op("gather", {given_.gradient, indices()}); }

 private:
  const Shape& shape_of(int side) const { return given_.program[instruction_.operands[side]].shape; }
  Json indices() { return forward_.operand(instruction_.operands[1]); }
  Json op(const char* name, const std::vector<Json>& inputs, const Json& attributes = Json::object()) {
    return given_.writer.apply(name, inputs, attributes);
  }

  /// Scatters `rows` along the axis, into zeros of x's shape.
  Json into_zeros(const char* scatter, const Json& places, const Json& rows, const Json& attributes = Json::object()) {
    std::vector<int> permutation = normrun::indices(0, count_of(x_shape_));
    std::swap(permutation[0], permutation[axis_]);
    const auto swapped = [&](const Json& x) { return axis_ == 0 ? x : op("transpose", {x}, {{"perm", permutation}}); };
    const Json zeros = forward_.filled(map_to_vector(permutation, [&](int axis) { return x_shape_[axis]; }), 0);
    return swapped(op(scatter, {zeros, places, swapped(rows)}, attributes));
  }

  /// The gradient of a slice with a step, with zeros for the skipped elements after each of its own.
  Json spread() {
    Shape shape = instruction_.shape;
    shape.insert(shape.begin() + axis_ + 1, 1);
    const Json rows = op("pad", {forward_.reshaped(given_.gradient, instruction_.shape, shape)},
                         {{"axis", axis_ + 1}, {"after", instruction_.step - 1}});
    Shape flat = instruction_.shape;
    flat[axis_] = flat[axis_] * instruction_.step;
    return op("reshape", {rows}, {{"shape", forward_.dims(flat)}});
  }

  /// For a slice with a size that varies.
  Json scattered_back() {
    const Json steps = op("mul", {forward_.iota(instruction_.shape[axis_]), instruction_.step});
    return into_zeros("scatter", op("add", {steps, instruction_.start}), given_.gradient, {{"unique", true}});
  }

  /// For each row of a scatter's values: 1 unless a later row overwrites it.
  Json is_last_of_its_index() {
    Shape shape = shape_of(1);
    const Size count = element_count(shape);
    const Json places = forward_.reshaped(forward_.iota(count), {count}, shape);
    const Json writers = op("scatter", {forward_.constant({x_shape_[0]}, DType::int64, -1), indices(), places});
    shape.resize(shape_of(2).size(), 1);
    return forward_.reshaped(op("eq", {op("gather", {writers, indices()}), places}), shape_of(1), shape);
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
  switch (derivation.program[derivation.value].primitive) {
    case Primitive::slice: return rules.slice();
    case Primitive::concat: return rules.concat(operand);
    case Primitive::gather: return rules.gather();
    case Primitive::scatter: return rules.scatter(operand);
    default: return rules.scatter_add(operand);
  }
}

}  // namespace normrun
