#pragma once

#include <functional>

#include "graph/signature.hpp"

namespace normrun {

class NodeContext;

/// One row of the op table. `lower` checks the node's shapes and writes it in primitives.
struct Op : Signature {
  using Lowering = std::function<void(NodeContext&)>;

  Op(Signature signature, Lowering lowering) : Signature(std::move(signature)), lower(std::move(lowering)) {}

  Lowering lower;
};

/// Every op, a family at a time.
const std::vector<const Signature*>& all_ops();

std::vector<Op> row_norm_ops();
std::vector<Op> batchnorm_ops();
std::vector<Op> sample_norm_ops();
std::vector<Op> pointwise_ops();
std::vector<Op> activation_ops();
std::vector<Op> shape_ops();
std::vector<Op> indexing_ops();
std::vector<Op> class_ops();
std::vector<Op> window_ops();
std::vector<Op> quantization_ops();
std::vector<Op> dropout_ops();
std::vector<Op> matmul_ops();

inline PortSpec optional_port(const char* name) { return {name, false}; }
inline PortSpec tensor_or_number(const char* name) { return {.name = name, .takes_number = true}; }

}  // namespace normrun
