// Chooses the parts of a model that normrun takes from its host.
#pragma once

#include <functional>
#include <normrun/plan.hpp>

#include "backend/executable.hpp"
#include "partition/island_graph.hpp"

namespace normrun::partition {

/// What became of an island, or of a reduction that is in none.
struct Decision {
  Island island;
  /// Nothing if the island cannot be written as a graph.
  std::optional<IslandGraph> graph{};
  /// Why the host keeps it. Empty if normrun takes it.
  std::string reason{};
};

/// A plan's time, as the bytes that memory could move meanwhile. The CPU has no cost model, and counts its bytes.
double cost_of(const PlanSummary& plan);
/// A good kernel takes about this much longer than its bytes would at the memory's peak.
constexpr double good_slowdown = 1.2;

/// Says why the host would run an island faster than this plan, or gives an empty text. `is_taken` tells the ops of all
/// islands from the host's.
using Objection = std::function<std::string(const ForeignGraph& graph, const Island& island, const PlanSummary& plan,
                                            const std::function<bool(OpId)>& is_taken)>;

/// Finds the islands, and plans each distinct one once, without compiling it. An island keeps its slices and joins
/// where that is expected to be faster. Without an `objection`, every island that can be planned is taken whole. The
/// ops name their devices, unless `options` has an architecture.
///
/// A graph with products gives only the islands around those. Its host replaces them, and asks again with the remaining
/// products as opaque ops.
std::vector<Decision> choose_islands(const ForeignGraph& graph, const Options& options, const Objection& objection);

}  // namespace normrun::partition
