#include "cuda/cost_model.hpp"

#include <cmath>

#include "base/algorithms.hpp"
#include "cuda/candidates.hpp"

namespace normrun::cuda {
double expected_microseconds(const Tiling& tiling, const Workload& load, const Target& target, SymbolValues sizes) {
  const auto capacity = static_cast<double>(capacity_of(tiling, target));
  const Grid grid = grid_for(tiling, load, sizes, capacity_of(tiling, target));
  const double vectors = double(load.sections.value(sizes)) * grid.batches * grid.length * grid.columns / load.frame.vector;
  const double held = tiling.steps != 0 ? 1 : std::min(1.0, double(tiling.ring_steps) / grid.steps);
  double once = 0, again = 0;
  for (const WalkedInput& input : load.inputs) {
    if (!input.full) continue;
    once += input.bytes;
    again += input.bytes * ((keep_of(tiling, input) == Keep::ring ? load.passes : input.reads) - 1) * (1 - held);
  }
  const double resident = std::min<double>(capacity, grid.blocks);
  const double rounds = double(grid.slabs) * load.sections.value(sizes) * grid.team_size / resident;
  const double live = again * vectors / rounds;
  const double miss = std::clamp(1.15 - 0.35 * target.l2_bytes / std::max(live, 1.0), 0.15, 1.0);
  double bytes = vectors * (once + load.stored_bytes + again * miss) + 2.0 * load.batch_sum_words * 4 * grid.length * grid.teams;
  if (load.frame.has_columns() && tiling.lanes * load.frame.vector < grid.columns) bytes *= 1 + 0.3 / tiling.lanes + (tiling.lanes < 8 ? 0.25 : 0) + (tiling.lanes < 4 ? 0.3 : 0);
  const double stream = bytes / (23000.0 * target.multiprocessors);
  const double exchange = !load.reduces ? 0 : (tiling.team == Team::grid ? 2.0 : tiling.team == Team::cluster ? 0.7 : 0.2) + (load.frame.has_columns() ? 0.7 : 0);
  const double trips = tiling.steps != 0 ? (tiling.ring_steps > tiling.steps ? 0.7 : 1) : tiling.ring_steps != 0 ? 1 : load.passes * grid.steps / tiling.batch;
  const double latency = rounds * (0.8 * trips + exchange + grid.steps * load.operations * load.frame.vector * 0.0012);
  return 1.5 + (tiling.team == Team::grid ? 2 : 0) + std::pow(std::pow(stream, 2.5) + std::pow(latency, 2.5), 0.4);
}

std::vector<Tiling> rank_tilings(const Workload& load, const Target& target, SymbolValues sizes) {
  Workload rated = load;
  if (load.batch_invariant && load.batch_sum_words == 0) {
    // A row's bits may not depend on how many rows there are, so neither may the choice.
    if (load.frame.has_columns() && !load.columns.is_static()) rated.columns = 4096;
    rated.batches = divide_up(std::int64_t{1} << 25, load.length.factor() * rated.columns.factor());
  }
  auto ranked = map_to_vector(candidate_tilings(load, target), [&](const Tiling& tiling) {
    return std::pair(expected_microseconds(tiling, rated, target, sizes), tiling);
  });
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Tiling>::first);
  return map_to_vector(ranked, [](const auto& entry) { return entry.second; });
}

}  // namespace normrun::cuda
