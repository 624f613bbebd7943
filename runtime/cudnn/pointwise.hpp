#pragma once

#include "base/field.hpp"
#include "graph/node_writer.hpp"

namespace normrun::cudnn {

/// Writes a POINTWISE node, whose IN_0, IN_1 and IN_2 are `inputs`, and returns its result.
Json write_pointwise(const Field& node, const std::vector<Json>& inputs, NodeWriter& writer);

}  // namespace normrun::cudnn
