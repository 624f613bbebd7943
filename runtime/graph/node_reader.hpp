#pragma once

#include "base/field.hpp"
#include "graph/reader.hpp"

namespace normrun {

/// How messages name the node at `position` in its file: by the call that it comes from, its name or that position.
std::string label_of(const Field& node, int position);

/// Reads the node at `position` in the file against its op's signature.
Node read_node(const Field& field, int position, const Model& model, const Signatures& ops);

}  // namespace normrun
