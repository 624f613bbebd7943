#pragma once

#include "graph/model.hpp"

namespace normrun {

/// The same for graphs that differ only in text layout, key order, node order, spelling, `name` and `doc`.
std::string graph_hash(const Model& model);

}  // namespace normrun
