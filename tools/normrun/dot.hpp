#pragma once

#include "device/executable.hpp"
#include "graph/model.hpp"

namespace normrun::tool {

/// Graphviz text: nodes inside their kernels inside their streams, joined by the tensors between them.
std::string draw_plan(const Model& model, const Outline& outline);

}  // namespace normrun::tool
