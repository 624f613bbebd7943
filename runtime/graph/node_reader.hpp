#pragma once

#include "base/field.hpp"
#include "graph/reader.hpp"

namespace normrun {

/// Reads the node at `position` in the file against its op's signature.
Node read_node(const Field& field, int position, const Model& model, const Signatures& ops);

}  // namespace normrun
