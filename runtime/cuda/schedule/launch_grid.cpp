#include "cuda/schedule/launch_grid.hpp"

#include "base/algorithms.hpp"

namespace normrun::cuda {
namespace {

/// The smallest cooperative team that holds a slab on the chip, grown so that all waves are equally full.
/// `block_steps` is what one block alone would need for the slab.
std::int64_t grid_team_size(const Schedule& schedule, const Workload& workload, std::int64_t block_steps,
                            const LaunchGrid& grid, std::int64_t capacity) {
  const std::int64_t slabs = grid.slabs;
  // With fewer steps than this, a block's work is not worth the cost of merging it with the team's.
  constexpr std::int64_t min_steps = 4;
  const std::int64_t most = std::clamp<std::int64_t>(block_steps / min_steps, 1, capacity);
  // Under resident staging, L2 holds about as much of the slab as shared memory does.
  const LoopShape loop = schedule.loop();
  const std::int64_t held = loop.held_steps() + (schedule.kind() == StagingKind::resident ? loop.shared_steps : 0);
  const std::int64_t least = held != 0 ? std::min(divide_up(block_steps, held), capacity) : most;
  if (workload.batch_invariant) return least;
  // Slabs that share sectors must be stored in one wave, or else DRAM reads each such sector to update it.
  const std::int64_t together = grid.splits_sectors && workload.stored_bytes != 0 ? slabs / grid.batches : 1;
  const std::int64_t holding = held != 0 ? std::clamp<std::int64_t>(capacity / together, 1, least) : least;
  const std::int64_t waves = divide_up(slabs, held != 0 || workload.passes > 1 ? capacity / holding : capacity);
  const std::int64_t even = std::min(capacity / divide_up(slabs, waves), most);
  return held != 0 ? std::max(holding, even) : even;
}

std::int64_t stagger_bytes(const Schedule& schedule, const Workload& workload, const LaunchGrid& grid) {
  // Staggering pays only where a team has more slabs to come, and other teams do not evict its bytes from L2.
  if (schedule.team() == Team::block || grid.slabs <= grid.resident_teams ||
      (schedule.team() == Team::grid && schedule.kind() == StagingKind::resident))
    return 0;
  const std::int64_t held_steps = std::min<std::int64_t>(grid.steps, schedule.loop().held_steps() * 5 / 4);
  return held_steps * shared_step_bytes(schedule, workload) * grid.team_size;
}

}  // namespace

LaunchGrid grid_for(const Schedule& schedule, const Workload& workload, SymbolValues sizes, std::int64_t capacity,
                    std::int64_t max_teams) {
  const BlockShape& block = schedule.block;
  const int fixed_steps = schedule.loop().steps;
  const std::int64_t sections = workload.sections.value(sizes);
  LaunchGrid grid{workload.batches.value(sizes), workload.length.value(sizes), workload.columns.value(sizes)};
  const int run = schedule.transposes ? transposed_steps : 1;
  const std::int64_t block_steps =
      round_up(divide_up(grid.length, std::int64_t{block.reduce_threads} * workload.elements_per_step()), run);
  grid.slabs = workload.nest.has_columns()
                   ? grid.batches * divide_up(grid.columns, std::int64_t{block.column_threads} * workload.nest.vector)
                   : divide_up(grid.batches, block.rows);
  const std::int64_t column_vectors = grid.columns / workload.nest.vector;
  grid.splits_sectors = workload.nest.has_columns() && block.column_threads < column_vectors &&
                        (block.column_threads % 2 != 0 || column_vectors % 2 != 0);
  grid.team_size = schedule.cooperation.size != 0   ? schedule.cooperation.size
                   : schedule.team() == Team::split ? divide_up(block_steps, fixed_steps)
                                                    : grid_team_size(schedule, workload, block_steps, grid, capacity);
  grid.steps = fixed_steps != 0 ? fixed_steps : round_up(divide_up(block_steps, grid.team_size), run);
  const std::int64_t teams_per_wave = std::clamp<std::int64_t>(capacity / grid.team_size / sections, 1, max_teams);
  grid.teams = schedule.persistent ? std::min(grid.slabs, teams_per_wave) : grid.slabs;
  grid.blocks = sections * grid.teams * grid.team_size;
  grid.resident_teams = std::min(grid.blocks, capacity) / grid.team_size;
  grid.stagger_bytes = stagger_bytes(schedule, workload, grid);
  grid.merges_directly = schedule.team() == Team::grid && workload.nest.has_columns() &&
                         grid.team_size <= DirectMerge(block.column_threads * workload.nest.vector, schedule.threads(),
                                                       workload.accumulator_bytes)
                                               .most_blocks();
  return grid;
}

}  // namespace normrun::cuda
