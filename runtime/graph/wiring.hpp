#pragma once

#include "graph/model.hpp"

namespace normrun {

/// Checks that names and uids are unique and that `updates` name fitting inputs.
void check_declarations(const Model& model);

/// Checks that every tensor has one producer and no cycle, and puts the nodes in canonical order.
void sort_nodes(Model& model);

}  // namespace normrun
