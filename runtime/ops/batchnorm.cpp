#include "ops/norm.hpp"

namespace normrun {
namespace {

Norm batch_norm(const NodeContext& node) {
  const Value x = channel_input(node);
  return {x, all_but_channel(x)};
}

Norm synced_norm(const NodeContext& node) {
  Norm norm = batch_norm(node);
  norm.sync = node.attribute<bool>("sync") && node.builder().ranks() > 1;
  return norm;
}

void update_running(NodeContext& node, Value mean, Value variance, Value count) {
  // An empty batch leaves the running statistics as they were.
  const Value momentum = (node.scalar("momentum") * (count > 0)).named("momentum");
  const auto update = [&](const std::string& port, Value current) {
    const MaybeValue previous = node.shaped(port, current.shape());
    if (!previous && node.wants("next_" + port)) node.refuse("next_" + port, "it needs the input {}", port);
    if (!previous) return;
    const Value next = (1 - momentum) * *previous + momentum * current;
    node.output("next_" + port, node.tensor(port) != nullptr ? reshape(next, node.input(port).shape()) : next);
  };
  update("running_mean", mean);
  update("running_variance", node.attribute<bool>("unbiased") ? variance * (count / maximum(count - 1, 1)) : variance);
}

void training(NodeContext& node) {
  const Norm norm = synced_norm(node);
  const Moments moments = moments_of(norm);
  const Statistics statistics{moments.mean, inverse_deviation(node, moments.variance)};
  node.output("y", standardize_channels(norm.x, statistics, per_channel(node, "scale", norm.x),
                                        per_channel(node, "bias", norm.x)));
  node.output("mean", *statistics.mean);
  node.output("inv_variance", statistics.inv_variance);
  update_running(node, moments.mean, moments.variance, moments.count);
}

Statistics given_statistics(const NodeContext& node, const Norm& norm) {
  if (!node.find("variance") && !node.find("inv_variance"))
    node.refuse("variance", "variance or inv_variance is required");
  return saved_or_measured(node, norm, reduced_shape(norm.x.shape(), norm.axes));
}

void inference(NodeContext& node) {
  const Norm norm = batch_norm(node);
  const Statistics statistics = given_statistics(node, norm);
  node.output("y", standardize_channels(norm.x, statistics, per_channel(node, "scale", norm.x),
                                        per_channel(node, "bias", norm.x)));
}

void backward(NodeContext& node) {
  const Norm norm = synced_norm(node);
  const Value dy = node.same_shape("dy", norm.x.shape());
  const bool frozen = node.attribute<bool>("frozen");
  const Statistics statistics =
      frozen ? given_statistics(node, norm) : saved_or_measured(node, norm, reduced_shape(norm.x.shape(), norm.axes));
  const ChannelGradients gradients =
      channel_gradients(dy, norm, statistics, per_channel(node, "scale", norm.x), frozen);
  node.output("dx", gradients.dx);
  output_channel_gradients(node, gradients.dscale, gradients.dbias);
}

/// The reductions of the backward pass, with dx left as three coefficients for the next kernel to apply.
void backward_weights(NodeContext& node) {
  const Norm norm = batch_norm(node);
  const Value dy = node.same_shape("dy", norm.x.shape());
  const Value mean = *per_channel(node, "mean", norm.x);
  const Value inv_variance = *per_channel(node, "inv_variance", norm.x);
  const Value scale = *per_channel(node, "scale", norm.x);
  const ChannelGradients sums = channel_gradients(dy, norm, {mean, inv_variance}, scale, true);
  output_channel_gradients(node, sums.dscale, sums.dbias);

  const Value eq_scale_dy = inv_variance * scale;
  const Value share = -1 * eq_scale_dy / maximum(count_along(norm.x, norm.axes), 1);
  const Value eq_scale_x = sums.dscale * inv_variance * share;
  node.output("eq_scale_dy", eq_scale_dy);
  node.output("eq_scale_x", eq_scale_x);
  node.output("eq_bias", sums.dbias * share - eq_scale_x * mean);
}

/// The sums are rebuilt in float64 from the moments, so that bn_finalize's subtraction loses nothing.
void genstats(NodeContext& node) {
  const Norm norm = batch_norm(node);
  const auto [ignored, mean, variance] = moments_of(norm);
  node.builder().set_precision(DType::float64);
  const Value count = node.builder().cast(count_along(norm.x, norm.axes), DType::float64);
  const Size summed = extent_of(norm.x.shape(), norm.axes);
  node.output("sum", mean * count, summed);
  node.output("sq_sum", (variance + mean * mean) * count, summed);
  node.output("count", count);
}

void check_count(const NodeContext& node, std::optional<double> count) {
  if (!count) return;
  if (*count < 0) node.refuse("count", "{} is negative", *count);
  for (const char* port : {"sum", "sq_sum"}) {
    const LoweredTensor* sums = node.tensor(port);
    if (sums == nullptr || !sums->summed_count) continue;
    if (!sums->summed_count->is_static() || static_cast<double>(sums->summed_count->factor()) != *count) {
      node.refuse("count", "{} disagrees with the genstats that feeds {}, which takes {} values per channel", *count,
                  port, node.describe({*sums->summed_count}));
    }
  }
}

void finalize(NodeContext& node) {
  node.builder().set_precision(DType::float64);
  const Value total = node.input("sum");
  const Shape shape = total.shape();
  const Value count = node.scalar("count");
  check_count(node, count.literal());

  const Value mean = (total / maximum(count, 1)).named("mean");
  const Value variance = maximum(*node.shaped("sq_sum", shape) / maximum(count, 1) - mean * mean, 0).named("variance");
  const Value inv_variance = inverse_deviation(node, variance);
  const Value eq_scale = affine(inv_variance, node.shaped("scale", shape));
  node.output("eq_scale", eq_scale);
  node.output("eq_bias", node.shaped("bias", shape).value_or(node.builder().constant(0)) - mean * eq_scale);
  node.output("mean", mean);
  node.output("inv_variance", inv_variance);
  update_running(node, mean, variance, count);
}

}  // namespace

std::vector<Op> batchnorm_ops() {
  const PortSpec scale = optional_port("scale");
  const PortSpec bias = optional_port("bias");
  const PortSpec variance = optional_port("variance");
  const PortSpec inv_variance = optional_port("inv_variance");
  const PortSpec running_mean = optional_port("running_mean");
  const PortSpec running_variance = optional_port("running_variance");
  const PortSpec momentum{"momentum", false, 0.1};
  const AttributeSpec unbiased{"unbiased", AttributeType::flag, true};
  const AttributeSpec sync{"sync", AttributeType::flag, false};
  return {
      {{.name = "batchnorm",
        .summary = "Normalizes each channel over the batch, and advances the running statistics.",
        .inputs = {{"x"}, scale, bias, epsilon_port, running_mean, running_variance, momentum},
        .outputs = {"y", "mean", "inv_variance", "next_running_mean", "next_running_variance"},
        .attributes = {unbiased, sync}},
       training},
      {{.name = "batchnorm_inference",
        .summary = "Normalizes each channel with a given mean and one of the two variances.",
        .inputs = {{"x"}, scale, bias, {"mean"}, variance, inv_variance, epsilon_port},
        .outputs = {"y"}},
       inference},
      {{.name = "batchnorm_backward",
        .alias = "dbn",
        .summary = "The gradients of batchnorm or, if `frozen`, of batchnorm_inference.",
        .inputs = {{"dy"}, {"x"}, scale, optional_port("mean"), inv_variance, epsilon_port, variance},
        .outputs = gradient_ports,
        .attributes = {{"frozen", AttributeType::flag, false}, sync}},
       backward},
      {{.name = "dbn_weight",
        .summary =
            "batchnorm's parameter gradients, and the terms of dx = eq_scale_dy * dy + eq_scale_x * x + eq_bias.",
        .inputs = {{"dy"}, {"x"}, {"scale"}, {"mean"}, {"inv_variance"}},
        .outputs = {"dscale", "dbias", "eq_scale_dy", "eq_scale_x", "eq_bias"}},
       backward_weights},
      {{.name = "genstats",
        .summary = "Each channel's sum and sum of squares, and the number of values per channel.",
        .inputs = {{"x"}},
        .outputs = {"sum", "sq_sum", "count"}},
       genstats},
      {{.name = "bn_finalize",
        .summary = "Turns sums into statistics, and into the pair for which x * eq_scale + eq_bias is batchnorm.",
        .inputs = {{"sum"}, {"sq_sum"}, scale, bias, epsilon_port, {"count"}, running_mean, running_variance, momentum},
        .outputs = {"eq_scale", "eq_bias", "mean", "inv_variance", "next_running_mean", "next_running_variance"},
        .attributes = {unbiased}},
       finalize},
  };
}

}  // namespace normrun
