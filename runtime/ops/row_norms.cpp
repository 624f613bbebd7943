#include "base/algorithms.hpp"
#include "ops/norm.hpp"

namespace normrun {
namespace {

Norm row_norm(const NodeContext& node, bool centered) {
  const Value x = node.input("x");
  if (x.rank() == 0) node.refuse("x", "a scalar has no axes to normalize");
  std::optional<std::vector<int>> axes = node.axes("axes", x.rank());
  const MaybeValue scale = node.find("scale");
  if (!axes && x.shape().back() == 1 && scale && element_count(node.builder().extents(scale->shape())) > 1) {
    node.refuse("axes", "it must be given: x's last axis is 1 in {}, so the default [-1] would normalize nothing",
                node.describe(x.shape()));
  }
  if (axes) std::ranges::sort(*axes);
  return {x, axes.value_or(std::vector{x.rank() - 1}), centered, true};
}

/// Undoes the broadcast from `shape` to x's.
Value sum_to(Value x, const Shape& shape, const char* label) {
  const int leading = x.rank() - count_of(shape);
  std::vector<int> axes = indices(0, x.rank());
  std::erase_if(axes, [&](int axis) { return axis >= leading && shape[axis - leading] != 1; });
  return reshape(sum(x, axes).named(label), shape);
}

Shape default_parameter_shape(const Norm& norm) {
  const Shape x = norm.x.shape();
  return map_to_vector(indices(norm.axes.front(), count_of(x)),
                       [&](int axis) { return contains(norm.axes, axis) ? x[axis] : Size(1); });
}

void forward(NodeContext& node, bool centered) {
  const Norm norm = row_norm(node, centered);
  const Shape shape = norm.x.shape();
  const MaybeValue scale = node.broadcastable("scale", shape);
  const MaybeValue bias = node.broadcastable("bias", shape);
  for (const MaybeValue& parameter : {scale, bias}) {
    if (parameter) node.builder().mark_parameter(*parameter);
  }
  const Statistics statistics = measure(node, norm);
  if (node.wants("y")) node.builder().mark_row_norm(statistics.inv_variance);
  node.output("y", affine(standardize(norm.x, statistics), scale, bias));
  output_statistics(node, statistics, reduced_shape(shape, norm.axes));
}

void backward(NodeContext& node, bool centered) {
  const Norm norm = row_norm(node, centered);
  const Shape shape = norm.x.shape();
  const Value dy = node.same_shape("dy", shape);
  const MaybeValue scale = node.broadcastable("scale", shape);
  const MaybeValue bias = node.broadcastable("bias", shape);
  const Statistics statistics = saved_or_measured(node, norm, reduced_shape(shape, norm.axes));
  const Value standardized = standardize(norm.x, statistics);
  const Shape scale_shape = scale ? scale->shape() : default_parameter_shape(norm);
  node.output("dx",
              project_gradient(affine(dy, scale).named("gradient"), standardized, norm) * statistics.inv_variance);
  node.output("dscale", sum_to(dy * standardized, scale_shape, "dscale"));
  node.output("dbias", sum_to(dy, bias ? bias->shape() : scale_shape, "dbias"));
}

}  // namespace

std::vector<Op> row_norm_ops() {
  const PortSpec scale = optional_port("scale");
  const PortSpec bias = optional_port("bias");
  const PortSpec inv_variance = optional_port("inv_variance");
  const AttributeSpec axes{"axes", AttributeType::axes};
  return {
      {{.name = "layernorm",
        .summary = "(x - mean) * inv_variance * scale + bias, with statistics over `axes` (default: the last).",
        .inputs = {{"x"}, scale, bias, epsilon_port},
        .outputs = {"y", "mean", "inv_variance"},
        .attributes = {axes, phase_attribute}},
       [](NodeContext& node) { forward(node, true); }},
      {{.name = "layernorm_backward",
        .alias = "dln",
        .summary = "The gradients of layernorm.",
        .inputs = {{"dy"}, {"x"}, scale, optional_port("mean"), inv_variance, epsilon_port, bias},
        .outputs = gradient_ports,
        .attributes = {axes}},
       [](NodeContext& node) { backward(node, true); }},
      {{.name = "rmsnorm",
        .summary = "x * inv_variance * scale + bias, with the mean square over `axes` (default: the last).",
        .inputs = {{"x"}, scale, bias, epsilon_port},
        .outputs = {"y", "inv_variance"},
        .attributes = {axes, phase_attribute}},
       [](NodeContext& node) { forward(node, false); }},
      {{.name = "rmsnorm_backward",
        .summary = "The gradients of rmsnorm.",
        .inputs = {{"dy"}, {"x"}, scale, inv_variance, epsilon_port, bias},
        .outputs = gradient_ports,
        .attributes = {axes}},
       [](NodeContext& node) { backward(node, false); }},
  };
}

}  // namespace normrun
