// Decides which ops of a model run together.
#pragma once

#include "partition/foreign_graph.hpp"

namespace normrun::partition {

/// A group holds only candidates, and no path leaves it and comes back.
struct Groups {
  /// Each has the reductions of one or more norms, and the work before and after them that can share their pass over
  /// memory.
  std::vector<Ops> with_norms;
  /// Of the remaining ops, those around a rotation such as RoPE, around dropout, or around a sum over the rows of a
  /// computed tensor such as a bias's gradient; and each standalone op. Hosts run plainer work at the speed of a copy
  /// themselves.
  std::vector<Ops> without_norms;
};

Groups find_groups(const ForeignGraph& graph, const Ops& candidates);

}  // namespace normrun::partition
