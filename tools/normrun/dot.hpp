#pragma once

#include "backend/executable.hpp"
#include "graph/model.hpp"

namespace normrun::tool {

/// Graphviz text: nodes inside their kernels inside their streams, joined by the tensors between them.
std::string draw_plan(const Model& model, const PlanSummary& summary);

}  // namespace normrun::tool
