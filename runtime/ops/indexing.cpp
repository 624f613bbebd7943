// The ops that move elements: slices, joins and lookups, and the rotation that is built from them.
#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "ops/classes.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

/// The least and the most that a size is over the plan's ranges.
std::pair<std::int64_t, std::int64_t> range_of(const NodeContext& node, const Size& size) {
  const Program& program = node.scope().program;
  return {size.value(program.smallest_sizes()), size.value(program.largest_sizes())};
}

/// `start` or `stop`, counted from the front.
std::int64_t checked_bound(const NodeContext& node, const char* name, std::int64_t bound, const Size& extent) {
  if (bound < 0 && !extent.is_static())
    node.refuse(name, "{} counts from the end of an axis whose size {} varies", bound, node.describe({extent}));
  const std::int64_t least = range_of(node, extent).first;
  if (bound < -least || bound > least) {
    node.refuse(name, "{} lies outside the axis, whose size {} {}", bound, extent.is_static() ? "is" : "may be", least);
  }
  return bound < 0 ? bound + least : bound;
}

void lower_slice(NodeContext& node) {
  const Value x = node.input("x");
  const int axis = node.axis(x.rank());
  const Size extent = x.shape()[axis];
  const std::int64_t start = checked_bound(node, "start", node.attribute<std::int64_t>("start"), extent);
  const auto step = node.attribute<std::int64_t>("step");
  Size stop = extent;
  if (const auto* symbol = node.find_attribute<std::string>("stop")) stop = node.scope().symbols.at(*symbol);
  if (const auto* number = node.find_attribute<std::int64_t>("stop")) stop = *number;
  if (stop.is_static()) {
    const std::int64_t span = checked_bound(node, "stop", stop.factor(), extent) - start;
    return node.output_view(node.builder().slice(x, axis, start, span > 0 ? (span - 1) / step + 1 : 0, step));
  }
  if (start != 0 || step != 1) {
    node.refuse(start != 0 ? "start" : "step", "a slice that stops at {}, which varies, must start at 0 with step 1",
                node.describe({stop}));
  }
  if (!stop.divides(extent)) checked_bound(node, "stop", range_of(node, stop).second, extent);
  node.output_view(node.builder().slice(x, axis, 0, stop));
}

void lower_concat(NodeContext& node) {
  const std::vector<Value> parts = node.list();
  const int axis = node.axis(parts[0].rank());
  bool all_declared = true;
  for (int index = 0; index < count_of(parts); ++index) {
    const Shape shape = parts[index].shape();
    if (parts[index].rank() != parts[0].rank() ||
        reduced_shape(shape, {axis}) != reduced_shape(parts[0].shape(), {axis})) {
      node.refuse("axis", "part {} has shape {}, and part 0 has {}; they may differ only along axis {}", index,
                  node.describe(shape), node.describe(parts[0].shape()), axis);
    }
    if (!shape[axis].is_static() && parts.size() > 1)
      node.refuse("axis", "part {} has shape {}, and its size along axis {} must be fixed", index, node.describe(shape),
                  axis);
    all_declared = all_declared && node.is_declared(index) && parts[index].dtype() == parts[0].dtype();
  }
  node.output_moved("y", node.builder().concat(parts, axis), all_declared);
}

void lower_expand(NodeContext& node) {
  const Value x = node.input("x");
  const Shape shape = node.scope().resolve(node.attribute<std::vector<Dim>>("shape"));
  if (contains(shape, Size(-1)) || broadcast(x.shape(), shape) != shape)
    node.refuse("shape", "x's shape {} does not broadcast to {}", node.describe(x.shape()), node.describe(shape));
  node.output_view(node.builder().broadcast_to(x, shape));
}

/// The indices that the graph spells out, as a number or as an input's `value`. Empty for any others.
std::vector<Number> constant_indices(const NodeContext& node, Value indices) {
  const Instruction* source = &node.builder()[indices.id()];
  while (source->is_view() && source->primitive != Primitive::slice) source = &node.builder()[source->operands[0]];
  if (source->primitive == Primitive::constant) return {source->number};
  return source->binding >= 0 ? node.scope().program.bindings[source->binding].elements : std::vector<Number>();
}

/// An index that is known to lie outside its axis is a mistake, such as a -1 that was meant to count from the end.
void check_constant_indices(const NodeContext& node, Value indices, const Size& extent) {
  if (node.builder().is_empty(indices.shape())) return;
  for (const Number& number : constant_indices(node, indices)) {
    const std::int64_t index = number.integer();
    if (index >= 0 && (!extent.is_static() || index < extent.factor())) continue;
    node.refuse("indices", "the constant index {} lies outside the axis, whose size is {}{}", index,
                range_of(node, extent).second, index < 0 ? "; indices do not count from the end" : "");
  }
}

Value checked_indices(const NodeContext& node, Value x, int axis) {
  Value indices = node.input("indices");
  const std::optional<double> number = node.tensor("indices") == nullptr ? indices.literal() : std::nullopt;
  const bool is_whole = number && *number == std::trunc(*number);
  const bool is_computed = indices.dtype() == DType::float64 && !number && !node.is_declared(1);
  if (is_whole || is_computed) indices = node.builder().cast(indices, DType::int64);
  if (!is_integer(indices.dtype()))
    node.refuse("indices", "they must be int32 or int64, not {}", name_of(indices.dtype()));
  check_constant_indices(node, indices, x.shape()[axis]);
  return indices;
}

/// Indices that each stand for a whole row of x.
Value checked_row_indices(const NodeContext& node, Value x, int axis) {
  const Value indices = checked_indices(node, x, axis);
  if (const int rank = x.rank() - 1 + indices.rank(); rank > highest_rank)
    node.refuse("indices", "they take rows of rank {} in all, over the limit of {}", rank, highest_rank);
  return indices;
}

/// A lookup in the flattened x.
void lower_take_along(NodeContext& node) {
  Builder& builder = node.builder();
  const Value x = node.input("x");
  const int axis = node.axis(x.rank());
  const Value given = checked_indices(node, x, axis);
  const Shape shape = x.shape();
  if (given.rank() != x.rank() || !broadcast(reduced_shape(shape, {axis}), given.shape())) {
    node.refuse("indices", "shape {} must have the rank of x's shape {}, and broadcast with it but along axis {}",
                node.describe(given.shape()), node.describe(shape), axis);
  }
  const InPrecision whole(builder, DType::int64);
  const Shape strides = contiguous_strides(shape);
  Value places = given * builder.size(strides[axis]);
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis && shape[other] != 1)
      places = places + coordinates_along(builder, shape, other) * builder.size(strides[other]);
  }
  places = where(minimum(given >= 0, given < builder.size(shape[axis])), places, -1);
  node.output_view(builder.gather(reshape(x, {element_count(shape)}), places, 0));
}

void lower_gather(NodeContext& node) {
  const Value x = node.input("x");
  const int axis = node.axis(x.rank());
  node.output_view(node.builder().gather(x, checked_row_indices(node, x, axis), axis));
}

/// The checked operands of a `scatter` or a `scatter_add`. `values` has a row of x for each index.
struct ScatterOperands {
  Value x;
  Value indices;
  Value values;
};

ScatterOperands scatter_operands(const NodeContext& node) {
  const Value x = node.input("x");
  if (x.rank() == 0) node.refuse("x", "it is a scalar, and has no rows");
  const Value indices = checked_row_indices(node, x, 0);
  // Repeats are found by sorting keys that hold an index and its place in 64 bits.
  if (range_of(node, x.shape()[0] * element_count(indices.shape())).second > std::int64_t{1} << 60)
    node.refuse("indices", "their number times that of x's rows is over the limit of 2^60");
  Shape rows = indices.shape();
  append_all(rows, x.shape());
  rows.erase(rows.begin() + indices.rank());
  const Value values = node.input("values");
  if (broadcast(values.shape(), rows) != rows) {
    node.refuse("values", "shape {} does not broadcast to {}, a row of x for each index", node.describe(values.shape()),
                node.describe(rows));
  }
  return {x, indices, node.builder().broadcast_to(values, rows)};
}

void lower_scatter(NodeContext& node) {
  const InPrecision precision(node.builder(), node.precision_of({"x", "values"}));
  const auto [x, indices, values] = scatter_operands(node);
  node.output_moved("y", node.builder().scatter(x, indices, values, node.attribute<bool>("unique")),
                    node.is_declared(0) && node.is_declared(2) && x.dtype() == values.dtype());
}

void lower_scatter_add(NodeContext& node) {
  const InPrecision precision(node.builder(), node.precision_of({"x", "values"}));
  const auto [x, indices, values] = scatter_operands(node);
  node.output("y", node.builder().scatter_add(x, indices, values));
}

Shape with_last_axes(Shape shape, const Shape& last) {
  shape.pop_back();
  append_all(shape, last);
  return shape;
}

/// Turns the first 2 * `half` elements of x's last axis, which is a multiple of that.
Value rotate(Value x, Value cos, Value sin, std::int64_t half, bool interleaved) {
  Builder& builder = x.builder();
  const auto in_pairs = [&](Value value, std::int64_t groups, std::int64_t pair) {
    return reshape(value,
                   with_last_axes(value.shape(), interleaved ? Shape{groups, half, pair} : Shape{groups, pair, half}));
  };
  const auto pair_axis = [&](Value value) { return value.rank() - (interleaved ? 1 : 2); };
  const std::int64_t groups = x.shape().back().factor() / (2 * half);
  const Value pairs = in_pairs(x, groups, 2);
  const int axis = pair_axis(pairs);
  const Value partner = builder.concat({builder.slice(pairs, axis, 1, 1), builder.slice(pairs, axis, 0, 1)}, axis);
  const Shape one = interleaved ? Shape{1} : Shape{1, 1};
  const Value sign = builder.concat({builder.constant(-1, one), builder.constant(1, one)}, 0).named("sign");
  Value turned = pairs * in_pairs(cos, 1, 1) + partner.named("partner") * (in_pairs(sin, 1, 1) * sign);
  // Selecting among all elements, where a concat would do, lets the rotation share the kernel of a norm before it.
  if (groups > 1) {
    const Value is_turned =
        builder.concat({builder.constant(1, {1, 1, 1}), builder.constant(0, {groups - 1, 1, 1})}, 0);
    turned = where(is_turned, turned, pairs);
  }
  return reshape(turned, x.shape());
}

void lower_rope(NodeContext& node) {
  const Value x = node.input("x");
  const Value cos = node.input("cos");
  for (const char* port : {"x", "cos", "sin"}) {
    if (const Shape shape = node.input(port).shape(); shape.empty() || !shape.back().is_static())
      node.refuse(port, "it needs a last axis of fixed size, and its shape is {}", node.describe(shape));
  }
  const std::int64_t length = x.shape().back().factor();
  const std::int64_t half = cos.shape().back().factor();
  if (2 * half > length)
    node.refuse("cos", "its {} angles turn {} elements, but x's last axis has {}", half, 2 * half, length);
  const Shape angles = with_last_axes(x.shape(), {half});
  for (const char* port : {"cos", "sin"}) {
    if (const Shape shape = node.input(port).shape(); shape.back() != half || broadcast(shape, angles) != angles)
      node.refuse(port, "shape {} does not broadcast to {}, one angle for each pair", node.describe(shape),
                  node.describe(angles));
  }
  if (half == 0) return node.output("y", x);

  Builder& builder = node.builder();
  const int last = x.rank() - 1;
  const std::int64_t taken = length % (2 * half) == 0 ? length : 2 * half;
  const Value turned =
      rotate(builder.slice(x, last, 0, taken), cos, node.input("sin"), half, node.attribute<bool>("interleaved"));
  node.output("y", builder.concat({turned, builder.slice(x, last, taken, length - taken)}, last));
}

}  // namespace

std::vector<Op> indexing_ops() {
  return {
      {{.name = "slice",
        .summary = "`x[start:stop:step]` along `axis`. `stop` may be a symbol. A bound outside the axis is refused.",
        .inputs = {{"x"}},
        .outputs = {"y"},
        .attributes = {{"axis", AttributeType::integer, {}, true},
                       {"start", AttributeType::integer, std::int64_t{0}},
                       {"stop", AttributeType::bound},
                       {"step", AttributeType::count, std::int64_t{1}}}},
       lower_slice},
      {{.name = "concat",
        .summary = "The parts, joined along `axis`, on which their sizes are fixed.",
        .inputs = {{.name = "parts", .is_list = true}},
        .outputs = {"y"},
        .attributes = {{"axis", AttributeType::integer, {}, true}}},
       lower_concat},
      {{.name = "expand",
        .summary = "x, broadcast to `shape`.",
        .inputs = {{"x"}},
        .outputs = {"y"},
        .attributes = {{"shape", AttributeType::shape, {}, true}}},
       lower_expand},
      {{.name = "gather",
        .summary = "The entries of x along `axis` that the indices name. An index outside the axis reads zeros.",
        .inputs = {{"x"}, {"indices"}},
        .outputs = {"y"},
        .attributes = {{"axis", AttributeType::integer, std::int64_t{0}}}},
       lower_gather},
      {{.name = "take_along",
        .summary = "One element of x for each index, along `axis`, as NumPy's `take_along_axis`.",
        .inputs = {{"x"}, {"indices"}},
        .outputs = {"y"},
        .attributes = {{"axis", AttributeType::integer, std::int64_t{-1}}}},
       lower_take_along},
      {{.name = "scatter",
        .summary = "x, with row `indices[i]` replaced by `values[i]`. `unique` promises that no row is named twice.",
        .inputs = {{"x"}, {"indices"}, tensor_or_number("values")},
        .outputs = {"y"},
        .attributes = {{.name = "unique", .type = AttributeType::flag, .fallback = false, .is_addition = true}}},
       lower_scatter},
      {{.name = "scatter_add",
        .summary = "x, with `values[i]` added to row `indices[i]`, in a fixed order.",
        .inputs = {{"x"}, {"indices"}, tensor_or_number("values")},
        .outputs = {"y"}},
       lower_scatter_add},
      {{.name = "rope",
        .summary = "Rotary position embedding: turns one pair of x's last axis by each angle, and passes the rest.",
        .inputs = {{"x"}, {"cos"}, {"sin"}},
        .outputs = {"y"},
        .attributes = {{"interleaved", AttributeType::flag, false}}},
       lower_rope},
  };
}

}  // namespace normrun
