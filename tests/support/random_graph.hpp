#pragma once

#include <normrun/graph.hpp>

namespace testing {

/// A valid graph of norms, their backwards, pointwise work, reductions and views, in mixed dtypes, layouts and
/// strides. Its values stay well-conditioned, so that the default tolerances hold. The same seed gives the same graph.
/// A large one has up to a few million elements in a tensor, which several threads share.
normrun::Graph random_graph(unsigned seed, bool large = false);

/// Each tensor is NCHW or NHWC by itself, and most planes and channel counts hold whole vectors.
normrun::Graph random_graph_of_two_layouts(unsigned seed);

/// Chains norms with slices, joins, lookups, scatters, rotations, dropout, quantization, short axes, divisions and
/// integers. A third of these graphs are derived gradients. Each serves any size of its symbol "batch".
normrun::Graph random_mixed_graph(unsigned seed);

/// Products of `rows` rows that share their `a`, with what models have around them.
normrun::Graph random_product_graph(unsigned seed);

}  // namespace testing
