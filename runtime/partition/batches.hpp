// Gathers small ops for which the host would launch a kernel each, as it does to convert each weight under autocast.
#pragma once

#include "partition/islands.hpp"

namespace normrun::partition {

/// A batch works either on the model's inputs or for its outputs, so no path leaves it and comes back.
std::vector<Island> find_batches(const ForeignGraph& graph, const Ops& candidates);

}  // namespace normrun::partition
