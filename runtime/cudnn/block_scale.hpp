#pragma once

#include "cudnn/tensors.hpp"
#include "graph/node_writer.hpp"

namespace normrun::cudnn {

/// Both take a node whose tensors are declared. A reordered scale is declared anew with its blocks along its last axis.
void write_block_quantize(const Field& node, const Tensors& tensors, NodeWriter& writer);
/// Returns the result.
Json write_block_dequantize(const Field& node, const Tensors& tensors, NodeWriter& writer);

}  // namespace normrun::cudnn
