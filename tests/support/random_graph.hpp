#pragma once

#include <normrun/graph.hpp>

namespace testing {

/// A valid graph of norms, their backwards, pointwise work, reductions and views, in mixed dtypes, layouts and
/// strides. Its values stay well-conditioned, so that the default tolerances hold. The same seed gives the same graph.
normrun::Graph random_graph(unsigned seed);

}  // namespace testing
