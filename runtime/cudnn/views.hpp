#pragma once

#include "cudnn/tensors.hpp"
#include "graph/node_writer.hpp"

namespace normrun::cudnn {

/// Each writes the node of its tag, and returns the result.
Json write_slice(const Field& node, const Tensors& tensors, NodeWriter& writer);
Json write_concatenate(const Field& node, const Tensors& tensors, NodeWriter& writer);
Json write_transpose(const Field& node, const Tensors& tensors, NodeWriter& writer);
Json write_reshape(const Field& node, const Tensors& tensors, NodeWriter& writer);

}  // namespace normrun::cudnn
