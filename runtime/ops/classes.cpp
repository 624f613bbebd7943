// The ops that weigh the elements along one axis against each other: softmax, cross-entropy and argmax.
#include "ops/classes.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

Value equals(Value a, const Argument& b) { return call(Pointwise::eq, {a, b}); }

/// The parts of a softmax. Subtracting the maximum keeps the exponentials finite.
struct Exponentials {
  Value shifted;
  Value weights;
  Value total;
};

Exponentials exponentials_of(Value x, int axis) {
  const bool is_row = axis == x.rank() - 1;
  const Value top = reduce(Reduction::max, x, {axis}, is_row).named("maximum");
  // No result depends on the shift, so its gradient would be two more reductions that add up to 0.
  if (top.id() != x.id()) x.builder()[top.id()].stops_gradient = true;
  const Value shifted = (x - top).named("shifted");
  const Value weights = call(Pointwise::exp, {shifted}).named("weights");
  return {shifted, weights, reduce(Reduction::sum, weights, {axis}, is_row).named("total")};
}

Value log_of(Value total) { return call(Pointwise::log, {total}).named("log_total"); }

void lower_softmax(NodeContext& node) {
  const Value x = node.input("x");
  const Exponentials parts = exponentials_of(x, node.axis(x.rank()));
  node.output("y", parts.weights * (1 / parts.total));
}

void lower_log_softmax(NodeContext& node) {
  const Value x = node.input("x");
  const Exponentials parts = exponentials_of(x, node.axis(x.rank()));
  node.output("y", parts.shifted - log_of(parts.total));
}

void lower_cross_entropy(NodeContext& node) {
  Builder& builder = node.builder();
  const Value logits = node.input("logits");
  if (logits.rank() == 0) node.refuse("logits", "it is a scalar, and has no axis of classes");
  const auto smoothing = node.attribute<double>("label_smoothing");
  if (smoothing < 0 || smoothing > 1) node.refuse("label_smoothing", "{} is not between 0 and 1", smoothing);
  const int axis = logits.rank() - 1;
  const Shape rows = reduced_shape(logits.shape(), {axis});
  const Value target = *node.shaped("target", rows);
  if (!is_integer(target.dtype()))
    node.refuse("target", "it must be an int32 or int64 tensor of classes, not {}", name_of(target.dtype()));
  const auto [is_ignored, is_class] = [&] {
    const InPrecision whole(builder, DType::int64);
    const Value ignored = builder.constant(node.attribute<std::int64_t>("ignore_index"));
    return std::pair(equals(target, ignored), minimum(target >= 0, target < count_along(logits, {axis})));
  }();

  const Exponentials parts = exponentials_of(logits, axis);
  Value expected = picked_at(parts.shifted, target, axis).named("target_logit");
  if (smoothing != 0)
    expected = expected * (1 - smoothing) + sum(parts.shifted, {axis}) * (smoothing / count_along(logits, {axis}));
  // As a factor, the NaN of a target that is no class reaches its row's gradient too.
  const Value validity = where(maximum(is_class, is_ignored), 1, NAN);
  const Value losses = where(is_ignored, 0, (log_of(parts.total) - expected) * validity).named("loss");
  const auto& reduction = node.attribute<std::string>("reduction");
  if (reduction == "none") return node.output("loss", reshape(losses, Shape(rows.begin(), rows.end() - 1)));
  const auto total_of = [&](Value x) { return reshape(sum(x, indices(0, x.rank())), {}); };
  node.output("loss", reduction == "sum" ? total_of(losses) : total_of(losses) / total_of(1 - is_ignored));
}

Op place_of_extreme(const char* name, const std::string& what, Reduction extreme) {
  const auto lower = [=](NodeContext& node) {
    const Value x = node.input("x");
    const int axis = node.axis(x.rank());
    if (node.builder().is_empty({x.shape()[axis]})) node.refuse("axis", "it is empty, and so has no {}", what);
    const InPrecision precision(node.builder(), node.precision_of({"x"}));
    const Value place = place_of_first(extreme, x, axis);
    Shape shape = place.shape();
    if (!node.attribute<bool>("keepdims")) shape.erase(shape.begin() + axis);
    node.output_moved("y", reshape(place, shape), true);
  };
  return {{.name = name,
           .summary = "The int64 place along `axis` of the first " + what + ", or of the first NaN.",
           .inputs = {{"x"}},
           .outputs = {"y"},
           .attributes = {{"axis", AttributeType::integer, std::int64_t{-1}}, {"keepdims", AttributeType::flag, true}}},
          lower};
}

}  // namespace

Value coordinates_along(Builder& builder, const Shape& shape, int axis) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return reshape(builder.iota(shape[axis]), line);
}

Value place_of_first(Reduction extreme, Value x, int axis) {
  Builder& builder = x.builder();
  // A NaN makes the extreme NaN too, which nothing equals.
  const Value is_first = where(equals(x, x), equals(x, reduce(extreme, x, {axis}).named("extreme")), 1);
  const InPrecision whole(builder, DType::int64);
  const Value places = where(is_first, coordinates_along(builder, x.shape(), axis), count_along(x, {axis}));
  return reduce(Reduction::min, places, {axis}).named("place");
}

Value picked_at(Value x, Value places, int axis) {
  const Value is_picked = [&] {
    const InPrecision whole(x.builder(), DType::int64);
    return equals(coordinates_along(x.builder(), x.shape(), axis), places);
  }();
  return reduce(Reduction::sum, where(is_picked, x, 0), {axis}, axis == x.rank() - 1);
}

std::vector<Op> class_ops() {
  const AttributeSpec axis{"axis", AttributeType::integer, std::int64_t{-1}};
  return {
      {{.name = "softmax",
        .summary = "exp(x) over its sum along `axis`.",
        .inputs = {{"x"}},
        .outputs = {"y"},
        .attributes = {axis}},
       lower_softmax},
      {{.name = "log_softmax",
        .summary = "The logarithm of softmax, which stays finite where softmax is 0 by underflow.",
        .inputs = {{"x"}},
        .outputs = {"y"},
        .attributes = {axis}},
       lower_log_softmax},
      {{.name = "cross_entropy",
        .summary = "Minus the log_softmax of each row's `target` class. The classes lie along the last axis.",
        .inputs = {{"logits"}, {"target"}},
        .outputs = {"loss"},
        .attributes = {{"ignore_index", AttributeType::integer, std::int64_t{-100}},
                       {"label_smoothing", AttributeType::number, 0.0},
                       {"reduction", AttributeType::choice, std::string("mean"), false, {"mean", "sum", "none"}}}},
       lower_cross_entropy},
      place_of_extreme("argmax", "maximum", Reduction::max),
      place_of_extreme("argmin", "minimum", Reduction::min),
  };
}

}  // namespace normrun
