#pragma once

#include "ops/across_ranks.hpp"
#include "ops/node_context.hpp"
#include "ops/op.hpp"

/// The formulas that all norms share.
namespace normrun {

/// What a norm reduces, and how.
struct Norm {
  Value x;
  std::vector<int> axes;
  /// False for RMS norm, which subtracts no mean.
  bool centered = true;
  bool batch_invariant = false;
  /// Its statistics span several ranks.
  bool sync = false;
};

struct Statistics {
  MaybeValue mean;
  Value inv_variance;
};

inline const PortSpec epsilon_port{"epsilon", false, 1e-5};
inline const AttributeSpec phase_attribute{"phase", AttributeType::choice, {}, false, {"training", "inference"}};
inline const std::vector<std::string> gradient_ports{"dx", "dscale", "dbias"};

/// From a variance that the graph has measured. It is NaN where the squares overflowed.
Value inverse_deviation(const NodeContext& node, Value variance);
Moments moments_of(const Norm& norm);
Statistics measure(const NodeContext& node, const Norm& norm);
/// The statistics on the node's ports, which have `port_shape`, or else those of x.
Statistics saved_or_measured(const NodeContext& node, const Norm& norm, const Shape& port_shape);
/// Gives the statistics to their output ports, in `port_shape`; the inference phase has none.
void output_statistics(NodeContext& node, const Statistics& statistics, const Shape& port_shape);

Value standardize(Value x, const Statistics& statistics);
Value affine(Value x, const MaybeValue& scale, const MaybeValue& bias = {});
/// The same as `affine(standardize(...))`, in fewer steps where the scale varies no more than the statistics do.
Value standardize_channels(Value x, const Statistics& statistics, const MaybeValue& scale, const MaybeValue& bias);

/// The gradient by x, and the sums of dy times the standardized x and of dy, where the scale is constant in each
/// reduction.
struct ChannelGradients {
  Value dx;
  Value dscale;
  Value dbias;
};
/// `frozen` statistics do not depend on x.
ChannelGradients channel_gradients(Value dy, const Norm& norm, const Statistics& statistics, const MaybeValue& scale,
                                   bool frozen = false);

/// The gradient by x over `inv_variance`, given the gradient by the standardized x.
Value project_gradient(Value gradient, Value standardized, const Norm& norm);

/// x, which must be [N, C, ...] of at least `least_rank`.
Value channel_input(const NodeContext& node, int least_rank = 2);
std::vector<int> all_but_channel(Value x);
/// The port as [1, C, 1, ...].
MaybeValue per_channel(const NodeContext& node, const std::string& port, Value x);
/// Gives per-channel sums to `dscale` and `dbias`, in `scale`'s shape.
void output_channel_gradients(NodeContext& node, Value dscale, Value dbias);

}  // namespace normrun
