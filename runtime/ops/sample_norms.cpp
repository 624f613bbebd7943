// The norms that take their statistics within one sample: instancenorm and groupnorm.
#include "base/algorithms.hpp"
#include "ops/norm.hpp"

namespace normrun {
namespace {

Norm instance_norm(const NodeContext& node) {
  const Value x = channel_input(node, 3);
  return {x, indices(2, x.rank())};
}

void instance_forward(NodeContext& node) {
  const Norm norm = instance_norm(node);
  const Statistics statistics = measure(node, norm);
  node.output("y", standardize_channels(norm.x, statistics, per_channel(node, "scale", norm.x),
                                        per_channel(node, "bias", norm.x)));
  output_statistics(node, statistics, reduced_shape(norm.x.shape(), norm.axes));
}

void instance_backward(NodeContext& node) {
  const Norm norm = instance_norm(node);
  const Value dy = node.same_shape("dy", norm.x.shape());
  const Statistics statistics = saved_or_measured(node, norm, reduced_shape(norm.x.shape(), norm.axes));
  const ChannelGradients gradients = channel_gradients(dy, norm, statistics, per_channel(node, "scale", norm.x));
  node.output("dx", gradients.dx);
  output_channel_gradients(node, sum(gradients.dscale, {0}), sum(gradients.dbias, {0}));
}

/// Views x as [N, groups, C / groups, ...].
Norm group_norm(const NodeContext& node, Value x) {
  const auto groups = node.attribute<std::int64_t>("groups");
  Shape shape = x.shape();
  const std::optional<Size> group_size = shape[1].over(groups);
  if (!group_size)
    node.refuse("groups", "{} groups do not divide the channels of x, whose shape is {}", groups, node.describe(shape));
  shape[1] = *group_size;
  shape.insert(shape.begin() + 1, groups);
  // A derived gradient writes this view as a node, which must keep to the limit.
  if (count_of(shape) > highest_rank) {
    shape[highest_rank - 1] = shape[highest_rank - 1] * shape.back();
    shape.pop_back();
  }
  return {reshape(x, shape), indices(2, count_of(shape))};
}

Shape group_statistics_shape(const Norm& norm) { return {norm.x.shape()[0], norm.x.shape()[1]}; }

void group_forward(NodeContext& node) {
  const Value x = channel_input(node);
  const Norm norm = group_norm(node, x);
  const Statistics statistics = measure(node, norm);
  const auto grouped = [&](const char* port) -> MaybeValue {
    const MaybeValue parameter = per_channel(node, port, x);
    if (!parameter) return std::nullopt;
    std::vector<int> axes = indices(3, norm.x.rank());
    axes.push_back(0);
    return reshape(*parameter, reduced_shape(norm.x.shape(), axes));
  };
  node.output("y", reshape(standardize_channels(norm.x, statistics, grouped("scale"), grouped("bias")), x.shape()));
  output_statistics(node, statistics, group_statistics_shape(norm));
}

void group_backward(NodeContext& node) {
  const Value x = channel_input(node);
  const Norm norm = group_norm(node, x);
  const Value dy = node.same_shape("dy", x.shape());
  const Statistics statistics = saved_or_measured(node, norm, group_statistics_shape(norm));
  const Value standardized = standardize(norm.x, statistics);
  const Value gradient = reshape(affine(dy, per_channel(node, "scale", x)).named("gradient"), norm.x.shape());
  node.output("dx", reshape(project_gradient(gradient, standardized, norm) * statistics.inv_variance, x.shape()));
  const std::vector<int> axes = all_but_channel(x);
  output_channel_gradients(node, sum(dy * reshape(standardized, x.shape()), axes), sum(dy, axes));
}

}  // namespace

std::vector<Op> sample_norm_ops() {
  const PortSpec scale = optional_port("scale");
  const std::vector<PortSpec> forward_inputs{{"x"}, scale, optional_port("bias"), epsilon_port};
  const std::vector<std::string> forward_outputs{"y", "mean", "inv_variance"};
  const std::vector<PortSpec> backward_inputs{
      {"dy"}, {"x"}, scale, optional_port("mean"), optional_port("inv_variance"), epsilon_port};
  const AttributeSpec groups{"groups", AttributeType::count, {}, true};
  return {
      {{.name = "instancenorm",
        .summary = "Normalizes each channel of each sample.",
        .inputs = forward_inputs,
        .outputs = forward_outputs,
        .attributes = {phase_attribute}},
       instance_forward},
      {{.name = "instancenorm_backward",
        .alias = "din",
        .summary = "The gradients of instancenorm.",
        .inputs = backward_inputs,
        .outputs = gradient_ports},
       instance_backward},
      {{.name = "groupnorm",
        .summary = "Normalizes each group of channels of each sample. Its statistics are [N, groups].",
        .inputs = forward_inputs,
        .outputs = forward_outputs,
        .attributes = {groups, phase_attribute}},
       group_forward},
      {{.name = "groupnorm_backward",
        .summary = "The gradients of groupnorm.",
        .inputs = backward_inputs,
        .outputs = gradient_ports,
        .attributes = {groups}},
       group_backward},
  };
}

}  // namespace normrun
