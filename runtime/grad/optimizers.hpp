#pragma once

#include "graph/node_writer.hpp"
#include "normrun/nodes.hpp"

namespace normrun {

/// Adds the nodes, state and outputs that update each named input from its gradient, by PyTorch's formulas.
void write_optimizer(NodeWriter& writer, const std::vector<std::pair<std::string, Json>>& gradients,
                     const GradOptions& options, const std::string& source);

}  // namespace normrun
