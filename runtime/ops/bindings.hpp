#pragma once

#include "ops/node_context.hpp"

/// Turns a graph's inputs and outputs into a program's bindings, checking shapes, strides and `updates`.
namespace normrun {

void bind_inputs(Scope& scope);
void bind_outputs(Scope& scope);

void check_element_limit(const Scope& scope, const std::string& place, const Shape& shape);
bool has_channels_last_strides(const Scope& scope, const TensorSpec& spec, const Shape& shape);

}  // namespace normrun
