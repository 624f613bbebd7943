// What a kernel waits for: its launch, and its threads' reductions.
#include "base/algorithms.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"

namespace normrun::cuda {

/// Threads wait for each other at each reduction. In an open loop, memory idles meanwhile.
void add_reduction_costs(CostSheet& sheet) {
  const Workload& workload = sheet.workload;
  const Schedule& schedule = sheet.schedule;
  const double team_size = real(sheet.grid.team_size);
  const double is_cluster = if_so(schedule.team() == Team::cluster);
  const double is_grid = if_so(schedule.team() == Team::grid);
  // Staggered teams and several blocks on an SM hide a part of each other's waits, but none of the first wave's.
  const double hidden = sheet.grid.stagger_bytes != 0 || schedule.blocks_per_sm > 1 ? 0.5 : 1;
  const double count = workload.reductions * (1 + hidden * (std::ceil(sheet.waves) - 1));
  if (workload.nest.has_columns()) {
    const double width = schedule.block.column_threads * workload.nest.vector / 64.0 * workload.accumulator_bytes / 12;
    sheet.add("serial.column_reduction_threads", count * schedule.threads() / 512 * workload.accumulator_bytes / 12);
    sheet.add("serial.column_reduction_width", count * width);
    sheet.add("serial.column_reduction_idle_threads",
              if_so(sheet.grid.length < schedule.block.reduce_threads * team_size));
    sheet.add("serial.column_sums_in_short_runs", if_so(workload.passes == 1) * 2 / schedule.block.column_threads);
    sheet.add("serial.column_reduction_not_unrolled", count * if_so(sheet.loop.unroll == 1));
    sheet.add("serial.column_broadcasts", count * workload.broadcasts);
    sheet.add("serial.column_cluster_words", count * is_cluster * width * team_size);
    sheet.add("serial.column_grid", count * is_grid);
    sheet.add("serial.column_grid_blocks", count * is_grid * (schedule.blocks_per_sm - 1));
    sheet.add("serial.column_cluster_blocks", count * is_cluster * if_so(schedule.blocks_per_sm > 1));
    sheet.add("serial.column_grid_second_round", count * is_grid * if_so(!sheet.grid.merges_directly));
  } else if (sheet.loop.steps == 0 || schedule.team() == Team::grid) {
    sheet.add("serial.row_cluster", count * is_cluster * std::log2(team_size));
    sheet.add("serial.row_grid", count * is_grid);
  } else {
    sheet.add_per_wave("latency.row_reduction_across_warps",
                       workload.reductions * if_so(schedule.block.reduce_threads > warp_size));
    sheet.add_per_wave("latency.row_cluster", workload.reductions * is_cluster);
    sheet.add_stretch("memory.row_cluster_of_short_lives",
                      is_cluster * if_so(!schedule.persistent) * std::log2(team_size) / sheet.loop.steps);
    sheet.add_per_wave("latency.row_cluster_size", workload.reductions * is_cluster * team_size);
  }
}

void add_launch_costs(CostSheet& sheet) {
  const Schedule& schedule = sheet.schedule;
  sheet.add("serial.launch", 1);
  sheet.add("serial.first_wave_threads", sheet.resident_blocks * schedule.threads() / sheet.busy_sms / 1024);
  // A kernel that leaves no room on an SM keeps the next one from starting early.
  sheet.add("serial.fills_shared_memory", if_so(SharedLayout(schedule, sheet.workload).total * schedule.blocks_per_sm >
                                                sheet.target.shared_bytes_per_sm / 2));
  // With few blocks, nothing runs beside a thread's own instructions.
  if (sheet.loop.steps != 0)
    sheet.add("serial.work_of_a_thread",
              sheet.loop.steps * sheet.workload.nest.vector * sheet.workload.instructions.all / 1000);
  // Each wave waits at least once for DRAM.
  constexpr double idle_latency = 0.55;
  sheet.add_per_wave("latency.wave", idle_latency);
  // The last wave may have work for only some of the blocks.
  const double idle_share = (std::ceil(sheet.waves) - sheet.waves) / sheet.waves;
  if (sheet.loop.steps == 0) sheet.add_stretch("serial.last_wave_in_open_loop", idle_share);
  if (sheet.workload.sums_over_batch() && schedule.block.rows > 1)
    sheet.add("serial.batch_sums_across_rows", real(sheet.loop.steps) * schedule.threads() / warp_size);
}

}  // namespace normrun::cuda
