#pragma once

#include "graph/model.hpp"
#include "graph/node_writer.hpp"
#include "normrun/nodes.hpp"
#include "program/program.hpp"

namespace normrun {

/// Adds the nodes, state and outputs that update each named input from its gradient, by PyTorch's formulas.
/// The graph may bring its own "learning_rate", and an input "step" to compute it from.
void write_optimizer(NodeWriter& writer, const std::vector<std::pair<std::string, Json>>& gradients,
                     const GradOptions& options, const Model& model, const Program& program);

}  // namespace normrun
