// Decides which ops of a model run together with a norm.
#pragma once

#include "partition/foreign_graph.hpp"

namespace normrun::partition {

/// Each group has the reductions of one or more norms, and the work before and after them that can share their pass
/// over memory. It holds only `candidates`, and no path leaves it and comes back.
std::vector<Ops> find_groups(const ForeignGraph& graph, const Ops& candidates);

}  // namespace normrun::partition
