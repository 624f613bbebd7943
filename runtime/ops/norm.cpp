#include "ops/norm.hpp"

#include "base/algorithms.hpp"

namespace normrun {

Value inverse_deviation(const NodeContext& node, Value variance) {
  const Value total = variance + node.epsilon();
  // Squares that overflowed would give an inverse of 0, and so a norm of zeros. Infinity times 0 makes that NaN.
  return rsqrt(total + total * 0).named("inv_variance");
}

Moments moments_of(const Norm& norm) {
  const Moments own{count_along(norm.x, norm.axes),
                    reduce(Reduction::mean, norm.x, norm.axes, norm.batch_invariant).named("mean"),
                    reduce(Reduction::variance, norm.x, norm.axes, norm.batch_invariant).named("variance")};
  return norm.sync ? merge_across_ranks(own) : own;
}

Statistics measure(const NodeContext& node, const Norm& norm) {
  if (!norm.centered) {
    const Value squares = reduce(Reduction::sum, norm.x * norm.x, norm.axes, norm.batch_invariant).named("squares");
    return {std::nullopt, inverse_deviation(node, squares / maximum(count_along(norm.x, norm.axes), 1))};
  }
  const Moments moments = moments_of(norm);
  return {moments.mean, inverse_deviation(node, moments.variance)};
}

Statistics saved_or_measured(const NodeContext& node, const Norm& norm, const Shape& port_shape) {
  node.epsilon();  // A negative one is refused even where it goes unused.
  const MaybeValue mean = node.shaped("mean", port_shape);
  const MaybeValue variance = node.shaped("variance", port_shape);
  MaybeValue inv_variance = node.shaped("inv_variance", port_shape);
  if (variance && inv_variance) node.refuse("variance", "give variance or inv_variance, not both");
  if (variance) inv_variance = rsqrt(*variance + node.epsilon()).named("inv_variance");
  if (!mean && !inv_variance) return measure(node, norm);
  if (!inv_variance) node.refuse("inv_variance", "it is required where mean is given");
  if (!mean && norm.centered) node.refuse("mean", "it is required where a variance is given");

  const Shape shape = reduced_shape(norm.x.shape(), norm.axes);
  return {mean ? MaybeValue(reshape(*mean, shape)) : std::nullopt, reshape(*inv_variance, shape)};
}

void output_statistics(NodeContext& node, const Statistics& statistics, const Shape& port_shape) {
  const auto* phase = node.find_attribute<std::string>("phase");
  const auto output = [&](const char* port, Value statistic) {
    if (node.wants(port) && phase != nullptr && *phase == "inference") {
      node.refuse(port, R"(the inference phase gives no statistics; drop this output or set "phase" to "training")");
    }
    node.output(port, reshape(statistic, port_shape));
  };
  if (statistics.mean) output("mean", *statistics.mean);
  output("inv_variance", statistics.inv_variance);
}

Value standardize(Value x, const Statistics& statistics) {
  // Folding the mean into a bias would cancel where the mean is large.
  return ((statistics.mean ? (x - *statistics.mean).named("centered") : x) * statistics.inv_variance)
      .named("standardized");
}

Value affine(Value x, const MaybeValue& scale, const MaybeValue& bias) {
  if (scale) x = x * *scale;
  return bias ? x + *bias : x;
}

Value standardize_channels(Value x, const Statistics& statistics, const MaybeValue& scale, const MaybeValue& bias) {
  return affine((x - *statistics.mean).named("centered"), affine(statistics.inv_variance, scale).named("factor"), bias);
}

ChannelGradients channel_gradients(Value dy, const Norm& norm, const Statistics& statistics, const MaybeValue& scale,
                                   bool frozen) {
  const Value centered = (norm.x - *statistics.mean).named("centered");
  const Value dscale = sum(dy * centered, norm.axes).named("product_sum") * statistics.inv_variance;
  const Value dbias = sum(dy, norm.axes).named("gradient_sum");
  const Value factor = affine(statistics.inv_variance, scale).named("factor");
  if (frozen) return {dy * factor, dscale, dbias};
  const std::array own{dscale, dbias, count_along(norm.x, norm.axes)};
  const auto [all_dscale, all_dbias, count] = norm.sync ? sum_across_ranks(own) : own;
  const Value share = -1 * factor / maximum(count, 1);
  const Value slope = (all_dscale * statistics.inv_variance * share).named("slope");
  return {dy * factor + (centered * slope + (all_dbias * share).named("offset")), dscale, dbias};
}

Value project_gradient(Value gradient, Value standardized, const Norm& norm) {
  const Value count = maximum(count_along(norm.x, norm.axes), 1);
  const Value slope = sum(gradient * standardized, norm.axes).named("product_sum") / count;
  const Value projected = gradient - standardized * slope.named("slope");
  return norm.centered ? projected - (sum(gradient, norm.axes).named("gradient_sum") / count).named("offset")
                       : projected;
}

Value channel_input(const NodeContext& node, int least_rank) {
  const Value x = node.input("x");
  if (x.rank() < least_rank) {
    node.refuse("x", "shape {} must be [N, C, ...] with rank {} or more", node.describe(x.shape()), least_rank);
  }
  return x;
}

std::vector<int> all_but_channel(Value x) {
  std::vector<int> axes = indices(0, x.rank());
  std::erase(axes, 1);
  return axes;
}

MaybeValue per_channel(const NodeContext& node, const std::string& port, Value x) {
  return node.shaped(port, reduced_shape(x.shape(), all_but_channel(x)));
}

void output_channel_gradients(NodeContext& node, Value dscale, Value dbias) {
  const LoweredTensor* scale = node.tensor("scale");
  const Shape shape = scale != nullptr ? scale->value.shape() : Shape{element_count(dscale.shape())};
  node.output("dscale", reshape(dscale.named("dscale"), shape));
  node.output("dbias", reshape(dbias.named("dbias"), shape));
}

}  // namespace normrun
