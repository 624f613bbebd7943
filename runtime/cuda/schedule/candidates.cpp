#include "cuda/schedule/candidates.hpp"

#include <bit>
#include <numeric>

#include "base/algorithms.hpp"
#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {
namespace {

constexpr int max_block_threads = 1024;

/// A long expression is not unrolled, since compile time grows faster than its length. Regions that sum over the batch
/// are exempt: only unrolled loops can run them.
bool is_too_long(const Schedule& schedule, const Workload& workload) {
  constexpr int max_instructions = 4096;
  const int copies = std::max(schedule.loop().steps, schedule.loop().unroll);
  return copies > 1 && !workload.sums_over_batch() &&
         workload.operations * workload.nest.vector * copies > max_instructions;
}

/// A total order, so that equal costs are always broken the same way.
auto sort_key(const Schedule& schedule) {
  const LoopShape loop = schedule.loop();
  return std::tuple(schedule.block.rows, schedule.block.reduce_threads, schedule.block.column_threads, loop.steps,
                    loop.unroll, loop.held_steps(), schedule.kind() == StagingKind::resident, schedule.team(),
                    schedule.cooperation.size, schedule.blocks_per_sm, schedule.persistent, schedule.transposes);
}

}  // namespace

std::vector<Schedule> candidate_schedules(const Workload& workload, const Target& target) {
  CandidateList list(workload, target);
  for (const StagingRules* rules : all_staging_rules()) rules->add_candidates(list);
  return std::move(list).take();
}

std::vector<Schedule> CandidateList::take() && {
  std::vector<Schedule> all = std::move(fitting_.empty() ? spilling_ : fitting_);
  std::ranges::stable_sort(all, {}, sort_key);
  std::vector<Schedule> distinct;
  for (const Schedule& schedule : all) {
    const auto earlier = std::find_if(distinct.rbegin(), distinct.rend(), [&](const Schedule& other) {
      return other == schedule || sort_key(other) != sort_key(schedule);
    });
    if (earlier == distinct.rend() || *earlier != schedule) distinct.push_back(schedule);
  }
  return distinct;
}

bool CandidateList::add(Schedule schedule, int blocks_per_sm) {
  if (schedule.transposes && schedule.loop().unroll % transposed_steps != 0) return false;
  if (workload_.waits_for_grid) {
    schedule.persistent |= schedule.kind() == StagingKind::registers;
    if (!schedule.persistent || schedule.team() != Team::block) return false;
  }
  const int shared_bytes = SharedLayout(schedule, workload_).total;
  int room = std::min(16, target_.threads_per_sm / schedule.threads());
  while (room > 0 && shared_bytes > target_.shared_bytes_for(room)) --room;
  const int wanted = std::max(blocks_per_sm, 1);
  if (schedule.threads() > max_block_threads || room < wanted || is_too_long(schedule, workload_)) return false;
  const int occupancy = std::min(room, blocks_by_registers(schedule, workload_));
  const bool fits = occupancy >= wanted;
  schedule.blocks_per_sm = !fits ? 1 : blocks_per_sm != 0 ? blocks_per_sm : occupancy;
  if (schedule.team() == Team::grid &&
      (workload_.sections != 1 || capacity_of(schedule, workload_, target_) < schedule.cooperation.size))
    return false;
  (fits ? fitting_ : spilling_).push_back(schedule);
  return fits;
}

void CandidateList::add_rows(const Schedule& schedule) {
  if (!workload_.sums_over_batch()) add(schedule);
  // Each block leaves a partial sum, so more blocks are not always better.
  for (const int blocks : {1, 2, 4}) {
    if (workload_.sums_over_batch() && schedule.threads() * blocks >= 256) add(schedule, blocks);
  }
}

std::vector<RowShape> CandidateList::row_shapes() const {
  std::vector<RowShape> shapes;
  if (!workload_.reduces || workload_.nest.has_columns() || !workload_.length.is_static()) return shapes;
  const int largest_team = workload_.sums_over_batch() ? 128 : target_.largest_cluster();
  for (int team_size = 1; team_size <= largest_team; team_size *= 2) {
    for (const int steps : {1, 2, 3, 4, 5, 6, 7, 8, 12, 16}) add_row_shapes(team_size, steps, shapes);
  }
  return shapes;
}

void CandidateList::add_row_shapes(int team_size, int steps, std::vector<RowShape>& shapes) const {
  const std::int64_t vectors = divide_up(workload_.length.factor(), workload_.nest.vector);
  const int reduce_threads = row_threads_for(divide_up(vectors, std::int64_t{steps} * team_size));
  const bool wastes_a_step = std::int64_t{reduce_threads} * team_size * (steps - 1) >= vectors;
  const bool has_thin_blocks = team_size > 1 && (reduce_threads < 128 || reduce_threads * steps < 512);
  if (wastes_a_step || has_thin_blocks || (steps > 8 && reduce_threads < 256)) return;

  const Cooperation cooperation = team_size == 1                           ? Cooperation{}
                                  : team_size <= target_.largest_cluster() ? Cooperation::cluster(team_size)
                                                                           : Cooperation::grid(team_size);
  const bool has_long_accesses = reduce_threads >= 8 || steps == 1 || vectors < 4;
  for (int threads = 128; threads <= (workload_.sums_over_batch() ? 512 : 256); threads *= 2) {
    const int rows = team_size == 1 && reduce_threads <= 128 ? threads / reduce_threads : 1;
    shapes.push_back({{rows, reduce_threads}, cooperation, steps, has_long_accesses, workload_.sums_over_batch()});
    if (reduce_threads > 128 || team_size > 1) break;
  }
}

std::vector<int> CandidateList::stage_counts() const {
  return workload_.sums_over_batch() ? std::vector{2, 3} : std::vector{1, 2};
}

std::vector<bool> CandidateList::parameter_choices() const {
  return std::ranges::all_of(workload_.inputs, &LoopInput::full) ? std::vector{false} : std::vector{false, true};
}

int CandidateList::row_threads_for(std::int64_t vectors) const {
  const std::int64_t least = std::max<std::int64_t>(vectors, workload_.nest.segment / workload_.nest.vector);
  return static_cast<int>(least <= warp_size
                              ? std::bit_ceil<std::uint64_t>(least)
                              : std::min<std::int64_t>(round_up(least, warp_size), 2 * max_block_threads));
}

std::vector<BlockShape> CandidateList::column_blocks(int threads) const {
  // Widths are in vectors. A slab must hold whole inner folds, and all columns if there is an outer fold.
  const LoopNest& nest = workload_.nest;
  const std::int64_t all = divide_up(workload_.columns.nominal(), nest.vector);
  const int unit = nest.outer_fold > 1 ? static_cast<int>(all) : std::lcm(nest.inner_fold, nest.vector) / nest.vector;
  std::vector<int> widths;
  for (int width = unit; width <= 64 || width == unit; width *= 2) {
    // Among widths that give the same number of slabs, the narrowest leaves the fewest threads idle.
    const auto even = static_cast<int>(round_up(divide_up(all, divide_up(all, width)), unit));
    if (width >= 2 || all == 1) append_once(widths, all <= width ? even : width);
    if (all <= width) break;
    if (2 * width > 64 && all <= 128 && all * nest.vector <= max_slab_columns) widths.push_back(static_cast<int>(all));
  }
  // Each column needs a thread to finish its statistics, so there are at least as many reduce threads as vector
  // elements.
  return map_to_vector(widths, [&](int width) { return BlockShape{1, std::max(threads / width, nest.vector), width}; });
}

std::vector<Schedule> CandidateList::open_loop_teams() {
  if (!workload_.reduces || workload_.sums_over_batch()) return {};
  std::vector<Schedule> teams;
  const auto add_teams = [&](const BlockShape& block, bool in_clusters, bool in_grids) {
    append_all(teams, transposing_choices({block}));
    if (in_grids) append_all(teams, transposing_choices({block, {}, Cooperation::grid(), true}));
    for (int size = 2; in_clusters && size <= target_.largest_cluster(); size *= 2)
      append_all(teams, transposing_choices({block, {}, Cooperation::cluster(size)}));
  };
  if (workload_.nest.has_columns()) {
    for (const int threads : {128, 256, 512, 1024}) {
      for (const BlockShape& block : column_blocks(threads)) add_teams(block, threads <= 512, threads >= 256);
    }
    return teams;
  }
  // If the row fits an unrolled loop, offer run-time loops only for long rows, and only with large blocks.
  if (!unrolled_rows_fit_) unrolled_rows_fit_ = !is_empty();
  if (*unrolled_rows_fit_ && workload_.length.factor() <= 2048 * workload_.nest.vector) return {};
  for (const int threads : {32, 128, 256, 512, 1024}) {
    if (threads >= 256 || !*unrolled_rows_fit_)
      add_teams({threads == 32 ? 4 : 1, threads}, threads >= 256, threads >= 256);
  }
  return teams;
}

std::vector<Schedule> CandidateList::persistence_choices(Schedule schedule, int blocks_per_sm) const {
  if (schedule.threads() * blocks_per_sm < 256) return {};
  schedule.persistent = true;
  std::vector choices{schedule};
  schedule.persistent = false;
  if (workload_.nest.has_columns() && schedule.team() != Team::grid) choices.push_back(schedule);
  return choices;
}

std::vector<Schedule> CandidateList::transposing_choices(Schedule schedule) const {
  std::vector choices{schedule};
  schedule.transposes = true;
  if (workload_.can_transpose()) choices.push_back(schedule);
  return choices;
}

}  // namespace normrun::cuda
