#pragma once

#include "partition/islands.hpp"

namespace normrun::partition {

/// An island as one graph. Its tensors are named by their places, so equal islands give equal graphs.
struct IslandGraph {
  Json document;
  /// By the names of its inputs and outputs. A host scalar that the model holds as a float tensor is named before one
  /// that is a size.
  std::map<std::string, TensorId> ports;
};

/// Refuses an island whose dynamic sizes do not follow from the shapes of its inputs.
IslandGraph graph_of(const ForeignGraph& graph, const Island& island);

}  // namespace normrun::partition
