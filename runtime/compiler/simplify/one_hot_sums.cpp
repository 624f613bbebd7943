#include "compiler/simplify/one_hot_sums.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/simplify/rewriter.hpp"

namespace normrun {
namespace {

/// One summand of a sum whose summands vary along its axis only by `coordinate == index`.
class Summand {
 public:
  /// `axis` counts from the end, as broadcasting does. `is_hot` is the outcome of the comparison.
  Summand(Builder& builder, int axis, bool is_hot) : builder_(builder), axis_(axis), is_hot_(is_hot) {}

  /// `x` with a size of 1 along the axis. Nothing if it varies there in any other way.
  std::optional<Value> of(Value x, int depth = 0) {
    constexpr int most_depth = 16;
    if (extent_of(x) == 1) return x;
    if (!known_.contains(x.id())) known_.emplace(x.id(), depth < most_depth ? rebuild(x, depth + 1) : std::nullopt);
    return known_.at(x.id());
  }

  const std::optional<Value>& index() const { return index_; }

 private:
  Size extent_of(Value x) const { return x.rank() + axis_ < 0 ? Size(1) : x.shape()[x.rank() + axis_]; }

  bool is_coordinate(Value x) const {
    const auto operand = [&] { return Value(builder_, builder_[x.id()].operands[0]); };
    while (builder_[x.id()].primitive == Primitive::expand) x = operand();
    if (extent_of(x) == 1 || extent_of(x) != element_count(x.shape())) return false;
    while (builder_[x.id()].primitive == Primitive::reshape) x = operand();
    return builder_[x.id()].primitive == Primitive::iota;
  }

  std::optional<Value> rebuild(Value x, int depth) {
    const Instruction source = builder_[x.id()];
    const Shape shape = reduced_shape(source.shape, {x.rank() + axis_});
    if (source.primitive == Primitive::constant) return builder_.constant(source.number, shape, source.dtype);
    std::vector<Value> operands = map_to_vector(source.operands, [&](ValueId id) { return Value(builder_, id); });
    if (source.computes(Pointwise::eq) && source.dtype == DType::int64) {
      if (is_coordinate(operands[1])) std::swap(operands[0], operands[1]);
      if (is_coordinate(operands[0])) return compare_with(operands[1], shape);
    }
    if (!contains(std::array{Primitive::expand, Primitive::cast, Primitive::pointwise}, source.primitive))
      return std::nullopt;
    for (Value& operand : operands) {
      const std::optional<Value> single = of(operand, depth);
      if (!single) return std::nullopt;
      operand = *single;
    }
    if (source.primitive == Primitive::expand) return builder_.broadcast_to(operands[0], shape);
    if (source.primitive == Primitive::cast) return builder_.cast(operands[0], source.dtype);
    const InPrecision precision(builder_, source.dtype);
    return builder_.pointwise(source.function, operands);
  }

  std::optional<Value> compare_with(Value index, const Shape& shape) {
    while (builder_[index.id()].primitive == Primitive::expand) index = {builder_, builder_[index.id()].operands[0]};
    if (extent_of(index) != 1 || (index_ && index_->id() != index.id())) return std::nullopt;
    index_ = index;
    return builder_.constant(is_hot_ ? 1 : 0, shape, DType::int64);
  }

  Builder& builder_;
  int axis_;
  bool is_hot_;
  std::optional<Value> index_;
  std::map<ValueId, std::optional<Value>> known_;
};

}  // namespace

Program solve_one_hot_sums(const Program& program) {
  if (std::ranges::count(program.instructions, Primitive::iota, &Instruction::primitive) == 0) return program;
  return Rewriter::run(program, true, [&](Rewriter& rewriter, const Instruction& total) -> std::optional<Value> {
    if (total.primitive != Primitive::reduce || total.reduction != Reduction::sum || total.axes.size() != 1 ||
        !is_float(total.dtype))
      return std::nullopt;
    Builder& builder = rewriter.builder();
    const Value summands = rewriter.operand(total, 0);
    const Size extent = summands.shape()[total.axes[0]];
    if (!extent.is_static() || extent.factor() < 2) return std::nullopt;
    const int axis = total.axes[0] - summands.rank();
    Summand at_index(builder, axis, true);
    const std::optional<Value> hot = at_index.of(summands);
    if (!hot || !at_index.index()) return std::nullopt;
    const Value cold = *Summand(builder, axis, false).of(summands);
    const auto count = static_cast<double>(extent.factor());
    const Value is_inside = [&] {
      const InPrecision whole(builder, DType::int64);
      return minimum(*at_index.index() >= 0, *at_index.index() < count);
    }();
    // A sum starts from 0, which turns -0 into 0.
    return where(is_inside, *hot, cold) + (cold * (count - 1) + 0.0);
  });
}

}  // namespace normrun
