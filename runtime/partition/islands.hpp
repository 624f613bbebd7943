#pragma once

#include <functional>

#include "partition/foreign_graph.hpp"

namespace normrun::partition {

/// A part of a model that can run as one graph of ours.
struct Island {
  /// The ops that it takes from the host.
  Ops group;
  /// All that it runs. Those outside `group` are cheap, and stay with the host too for their other readers.
  Ops ops;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  bool has_norm = true;
  /// The island's ops are small and independent, and only share launches.
  bool is_batch = false;
};

/// Says which of the ops that are not opaque an island may run.
using OpFilter = std::function<bool(OpId)>;

/// Every norm of the model, each with the work around it; then the islands of the groups without norms, and batches.
std::vector<Island> find_islands(const ForeignGraph& graph, const OpFilter& may_run);
/// The islands of these groups. They copy no op of `claimed`, and no product.
std::vector<Island> islands_of_groups(const ForeignGraph& graph, const std::vector<Ops>& groups, Ops claimed);
/// Only the islands of norms.
std::vector<Island> find_norms(const ForeignGraph& graph);

/// The islands that `whole` falls into if its slices and joins stay with the host. `claimed` has the groups of all
/// islands.
std::vector<Island> islands_without_moves(const ForeignGraph& graph, const Island& whole, const Ops& claimed);

}  // namespace normrun::partition
