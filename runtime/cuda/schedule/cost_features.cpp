// The features that all staging kinds share. Each kind adds its own in staging/.
#include "cuda/schedule/cost_features.hpp"

#include <cmath>

#include "base/algorithms.hpp"

namespace normrun::cuda {
namespace {

double real(std::int64_t count) { return static_cast<double>(count); }
double if_so(bool condition) { return condition ? 1 : 0; }

/// A cluster must lie within one GPC, so large ones leave some SMs idle.
std::int64_t usable_capacity(const Schedule& schedule, const Target& target) {
  const std::int64_t capacity = capacity_of(schedule, target);
  const int size = schedule.cooperation.size;
  if (schedule.team() != Team::cluster || size <= 2) return capacity;
  // GPCs have 16 or 18 SMs, and a few have fewer.
  const std::int64_t gpcs = std::max(target.sm_count / 16 - (size == 16 && schedule.blocks_per_sm == 1 ? 1 : 0), 1);
  const std::int64_t per_gpc = std::max(16 * schedule.blocks_per_sm / size, 1);
  return std::min(std::min(gpcs * per_gpc * size, capacity),
                  std::max<std::int64_t>(capacity * 15 / 16 / size, 1) * size);
}

int input_bytes(const Workload& workload) {
  int bytes = 0;
  for (const LoopInput& input : workload.inputs) bytes += input.full ? input.bytes : 0;
  return bytes;
}

/// A second pass finds in L2 what the first one read last. Bytes are binned by how much was read after them.
void add_rereads(CostSheet& sheet) {
  double again = 0;
  for (const LoopInput& input : sheet.workload.inputs) {
    const Storage storage = storage_of(sheet.schedule, input);
    if (!input.full || storage == Storage::slab_registers) continue;
    again +=
        input.bytes * (storage == Storage::shared ? (sheet.workload.passes - 1) * (1 - sheet.held) : input.reads - 1);
  }
  const double waves = std::max(sheet.waves, 1.0);
  const double per_wave = again * sheet.vectors / waves;
  const double held_per_wave = sheet.held * input_bytes(sheet.workload) * sheet.vectors / waves;
  // A queue holds the slab's end, which L2 holds too.
  const double nearest = sheet.schedule.kind() == StagingKind::queue ? held_per_wave : 0;
  const auto between = [&](double from, double to) {
    const double bytes =
        std::min(nearest + per_wave, to * sheet.target.l2_bytes) - std::max(nearest, from * sheet.target.l2_bytes);
    return sheet.target.microseconds_to_move(bytes * waves);
  };
  sheet.add("memory.reread_within_quarter_of_l2", between(0, 0.25));
  sheet.add("memory.reread_within_half_of_l2", between(0.25, 0.5));
  sheet.add("memory.reread_within_l2", between(0.5, 1));
  sheet.add("memory.reread_from_dram", between(1, HUGE_VAL));
}

/// DRAM likes long runs: of one block's accesses, and of those of all teams that work side by side.
void add_column_runs(CostSheet& sheet) {
  const int threads = sheet.schedule.block.column_threads;
  const double run = threads * real(sheet.workload.nest.vector);
  if (!sheet.workload.nest.has_columns() || run >= real(sheet.grid.columns)) return;
  const double side_by_side = sheet.resident_blocks / real(sheet.grid.team_size);
  const bool covers_all_columns = run * side_by_side >= real(sheet.grid.columns);
  const bool splits_lines = sheet.grid.columns / sheet.workload.nest.vector % vectors_per_cache_line != 0;
  sheet.add_stretch("memory.runs_of_32_bytes", if_so(threads <= 2) * 2 / threads);
  sheet.add_stretch("memory.runs_of_64_bytes", if_so(threads > 2 && threads < 8) * 4 / threads);
  sheet.add_stretch("memory.runs_of_128_bytes", if_so(threads >= 8) * 8 / threads);
  sheet.add_stretch("memory.short_runs_of_all_teams", if_so(!covers_all_columns) * 2 / (threads * side_by_side));
  sheet.add_stretch(
      "memory.runs_split_lines",
      if_so(splits_lines || vectors_per_cache_line % threads * (threads % vectors_per_cache_line) != 0) * 2 / threads);
  sheet.add_stretch("memory.runs_split_sectors", if_so(threads % 2 != 0) / threads);
  sheet.add_stretch("memory.short_runs_drift_apart", if_so(sheet.waves > 1) * 4 / (threads * threads));
}

void add_parameter_loads(CostSheet& sheet) {
  double bytes = 0;
  double reloaded = 0;
  for (const LoopInput& input : sheet.workload.inputs) {
    const Storage storage = storage_of(sheet.schedule, input);
    if (input.full || storage == Storage::kernel_registers) continue;
    bytes += input.bytes * real(sheet.grid.length) / sheet.workload.nest.vector;
    reloaded += if_so(storage == Storage::none);
  }
  constexpr double l1_and_shared_bytes = 256 << 10;
  const double shared_bytes =
      real(SharedLayout(sheet.schedule, sheet.workload).total + 1024) * sheet.schedule.blocks_per_sm;
  sheet.add_stretch("memory.parameters_miss_l1", if_so(bytes > l1_and_shared_bytes - shared_bytes));
  const char* const name = sheet.loop.steps == 0       ? "memory.parameters_reloaded_in_open_loop"
                           : sheet.schedule.persistent ? "memory.parameters_reloaded_when_persistent"
                                                       : "memory.parameters_reloaded";
  sheet.add_stretch(name, if_so(reloaded != 0));
}

void add_memory(CostSheet& sheet) {
  const Workload& workload = sheet.workload;
  const Target& target = sheet.target;
  sheet.add("memory.read", target.microseconds_to_move(input_bytes(workload) * sheet.vectors));
  sheet.add("memory.written", target.microseconds_to_move(workload.stored_bytes * sheet.vectors));
  sheet.add("memory.partial_sums", target.microseconds_to_move(4.0 * workload.batch_sum_words *
                                                               real(sheet.grid.length) * real(sheet.grid.teams)));
  add_rereads(sheet);
  add_column_runs(sheet);
  add_parameter_loads(sheet);
  // One SM can draw only about twice its share of the bandwidth.
  const double idle_share = target.sm_count / sheet.busy_sms - 1;
  sheet.add_stretch("memory.idle_sms", idle_share);
  sheet.add_stretch("memory.over_half_of_sms_idle", idle_share - 1);
  // Under programmatic dependent launch, a small grid's blocks may crowd onto few SMs.
  sheet.add_stretch("memory.crowding", (sheet.schedule.blocks_per_sm - 1) * target.sm_count / sheet.resident_blocks *
                                           if_so(sheet.waves <= 1));
  // Across a transposed tensor, a warp's threads of one column lie side by side.
  const double scattered = target.microseconds_to_move(workload.scattered_bytes * sheet.vectors);
  sheet.add("memory.scattered", scattered);
  sheet.add("memory.scattered_partial_sectors", scattered * (sheet.schedule.block.column_threads / 2.0 - 1));
}

/// The estimate of registers is rough, so the chance of spills grows as it nears the limit.
void add_spills(CostSheet& sheet, double steps) {
  const Schedule& schedule = sheet.schedule;
  const int limit =
      std::min(max_thread_registers, registers_per_sm / (schedule.threads() * schedule.blocks_per_sm) / 8 * 8);
  const double slack = limit - estimated_registers(schedule, sheet.workload);
  const double temporaries = std::min(sheet.workload.last_pass_instructions.total(), 32.0);
  const bool is_open = sheet.loop.steps == 0;
  sheet.add_instructions("issue.registers_over_limit", steps * -slack);
  sheet.add_instructions(is_open ? "issue.registers_near_limit_in_open_loop" : "issue.registers_near_limit",
                         steps * (12 - slack));
  sheet.add_instructions("issue.temporaries_over_limit", steps * (temporaries + 2 * sheet.loop.unroll - slack));
  sheet.add_stretch(is_open ? "memory.registers_near_limit_in_open_loop" : "memory.registers_near_limit",
                    (temporaries - slack) / 32);
}

void add_issue(CostSheet& sheet) {
  const Workload& workload = sheet.workload;
  const InstructionMix& mix = workload.instructions;
  const double steps = real(round_up(sheet.grid.steps, sheet.loop.steps != 0 ? 1 : sheet.loop.unroll));
  const double elements = sheet.loop.steps != 0 ? rules_of(sheet.schedule).elements_per_thread(sheet.schedule, workload)
                                                : steps * workload.nest.vector;
  sheet.add_instructions("issue.simple", elements * mix.simple);
  sheet.add_instructions("issue.special_functions", elements * mix.special);
  sheet.add_instructions("issue.library_functions", elements * mix.library);
  sheet.add_instructions("issue.float64", elements * mix.float64);
  sheet.add_instructions("issue.conversions", elements * mix.conversions);
  double accesses = workload.full_stores;
  double gathers = workload.scattered_stores;
  double shifts = if_so(workload.shifts_stores);
  for (const LoopInput& input : workload.inputs) {
    accesses += input.reads;
    gathers += if_so(input.pattern == AccessPattern::scattered) * input.reads;
    shifts += if_so(input.pattern == AccessPattern::shifted) * input.reads;
  }
  sheet.add_instructions("issue.accesses", steps * accesses);
  sheet.add_instructions("issue.scattered_accesses", elements * gathers);
  if (sheet.schedule.kind() != StagingKind::interleaved) sheet.add_instructions("issue.shifts", steps * shifts);
  sheet.add_instructions("issue.slab", 10);
  sheet.add_instructions("issue.slab_operations", workload.slab_operations);
  sheet.add_instructions(workload.nest.has_columns() ? "issue.column_reductions" : "issue.row_reductions",
                         workload.reductions * workload.accumulator_bytes *
                             std::log2(2.0 * std::min(sheet.schedule.block.reduce_threads, 64)));
  add_spills(sheet, steps);

  // Few warps cannot hide an instruction's latency, and the busiest of an SM's four schedulers sets the pace.
  const double warps = std::ceil(sheet.resident_blocks / sheet.busy_sms) * sheet.schedule.threads() / (4 * warp_size);
  const double all = elements * mix.total() + 4 * steps * accesses;
  sheet.add_instructions("issue.few_warps", all / warps);
  sheet.add_instructions("issue.uneven_schedulers", all * (std::ceil(warps) / warps - 1));
  // While a block works on what it holds, it asks little of memory, unless other blocks fill the gap.
  const double last_pass = sheet.held * elements * workload.last_pass_instructions.total() * (1 + 1 / warps);
  const bool has_neighbours = sheet.schedule.blocks_per_sm > 1 && sheet.waves > 1;
  if (sheet.loop.steps == 0) {
    sheet.add_instructions(has_neighbours ? "serial.held_work_beside_other_blocks" : "serial.held_work", last_pass);
    sheet.add_instructions("serial.open_loop_work", all);
  } else {
    sheet.add_instructions(sheet.schedule.persistent ? "serial.unrolled_persistent_work" : "latency.work_after_loads",
                           all);
  }
}

/// Threads wait for each other at each reduction. In an open loop, memory idles meanwhile.
void add_reductions(CostSheet& sheet) {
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
    sheet.add("serial.column_reduction", count);
    sheet.add("serial.column_reduction_threads", count * schedule.threads() / 512 * workload.accumulator_bytes / 12);
    sheet.add("serial.column_reduction_width", count * width);
    sheet.add("serial.column_folds", count * std::sqrt(workload.nest.inner_fold - 1.0));
    sheet.add("serial.column_broadcasts", count * workload.broadcasts);
    sheet.add("serial.column_cluster", count * is_cluster);
    sheet.add("serial.column_cluster_words", count * is_cluster * width * team_size);
    sheet.add("serial.column_cluster_size", count * is_cluster * team_size);
    sheet.add("serial.column_grid", count * is_grid);
    sheet.add("serial.column_grid_width", count * is_grid * width);
    // Over 10 blocks, each column is reduced by one warp, and handed to all in a second round.
    sheet.add("serial.column_grid_first_round", count * is_grid * if_so(team_size <= 10) * team_size);
    sheet.add("serial.column_grid_second_round", count * is_grid * if_so(team_size > 10));
    sheet.add("serial.column_grid_columns_per_warp",
              count * is_grid * if_so(team_size > 10) *
                  std::ceil(schedule.block.column_threads * workload.nest.vector /
                            (team_size * schedule.threads() / warp_size)));
  } else if (sheet.loop.steps == 0 || schedule.team() == Team::grid) {
    sheet.add("serial.row_reduction", count);
    sheet.add("serial.row_cluster", count * is_cluster * std::log2(team_size));
    sheet.add("serial.row_grid", count * is_grid);
  } else {
    sheet.add_per_wave("latency.row_reduction_across_warps",
                       workload.reductions * if_so(schedule.block.reduce_threads > warp_size));
    sheet.add_per_wave("latency.row_cluster", workload.reductions * is_cluster);
    sheet.add_per_wave("latency.row_cluster_size", workload.reductions * is_cluster * team_size);
    sheet.add_stretch("memory.row_cluster", is_cluster * std::log2(team_size));
  }
}

void add_launch(CostSheet& sheet) {
  const Schedule& schedule = sheet.schedule;
  sheet.add("serial.launch", 1);
  sheet.add("serial.cooperative_launch", if_so(schedule.team() == Team::grid));
  sheet.add("serial.cluster_launch", if_so(schedule.team() == Team::cluster));
  sheet.add("serial.first_wave_threads", sheet.resident_blocks * schedule.threads() / sheet.busy_sms / 1024);
  // A kernel that leaves no room on an SM keeps the next one from starting early.
  sheet.add("serial.fills_shared_memory", if_so(SharedLayout(schedule, sheet.workload).total * schedule.blocks_per_sm >
                                                sheet.target.shared_bytes_per_sm / 2));
  sheet.add("latency.block_starts", real(sheet.grid.blocks) / 1000);
  sheet.add_per_wave("latency.wave", 1);
  // The last wave may have work for only some of the blocks.
  const double idle_share = (std::ceil(sheet.waves) - sheet.waves) / sheet.waves;
  sheet.add_stretch(sheet.loop.steps == 0 ? "serial.last_wave_in_open_loop" : "serial.last_wave", idle_share);
  if (sheet.workload.sums_over_batch() && schedule.block.rows > 1)
    sheet.add("serial.batch_sums_across_rows", real(sheet.loop.steps) * schedule.threads() / warp_size);
}

}  // namespace

CostSheet::CostSheet(const Schedule& of_schedule, const Workload& of_workload, const Target& on_target,
                     SymbolValues sizes)
    : schedule(of_schedule),
      workload(of_workload),
      target(on_target),
      loop(schedule.loop()),
      grid(grid_for(schedule, workload, sizes, usable_capacity(schedule, target))),
      vectors(real(workload.sections.value(sizes)) * real(grid.batches) * real(grid.length) * real(grid.columns) /
              workload.nest.vector),
      resident_blocks(real(std::min(usable_capacity(schedule, target), grid.blocks))),
      busy_sms(std::min<double>(target.sm_count, resident_blocks)),
      waves(real(workload.sections.value(sizes)) * real(grid.slabs) * real(grid.team_size) / resident_blocks),
      held(loop.steps != 0 ? 1 : std::min(1.0, loop.shared_steps / real(grid.steps))),
      memory_microseconds(target.microseconds_to_move((input_bytes(workload) + workload.stored_bytes) * vectors)) {
  // 128 lanes at 1.7 GHz.
  constexpr double issued_per_sm_and_microsecond = 220'000;
  instruction_microseconds =
      waves * std::ceil(resident_blocks / busy_sms) * schedule.threads() / issued_per_sm_and_microsecond;
}

void CostSheet::add_steps_in_flight(double steps) {
  const double bytes_per_sm = std::min(steps, real(grid.steps)) * std::max(input_bytes(workload), 1) *
                              schedule.threads() * resident_blocks / busy_sms;
  add_stretch("memory.under_16_kib_in_flight", (16 << 10) / bytes_per_sm - 1);
  add_stretch("memory.under_32_kib_in_flight", std::min((32 << 10) / bytes_per_sm - 1, 1.0));
  add_stretch("memory.under_64_kib_in_flight", std::min((64 << 10) / bytes_per_sm - 1, 1.0));
}

void add_open_loop_costs(CostSheet& sheet) {
  const Schedule& schedule = sheet.schedule;
  const bool has_columns = sheet.workload.nest.has_columns();
  const double chunks = real(divide_up(sheet.grid.steps, sheet.loop.unroll));
  int waiting_passes = 0;
  for (const LoopInput& input : sheet.workload.inputs) {
    if (storage_of(schedule, input) == Storage::none) waiting_passes = std::max(waiting_passes, input.reads);
  }
  // A load that does not go through shared memory is waited for in each chunk.
  sheet.add_per_wave("latency.direct_loads", chunks * waiting_passes);
  sheet.add_per_wave("serial.direct_loads", chunks * waiting_passes / schedule.blocks_per_sm);
  sheet.add_per_wave("latency.chunks", chunks * sheet.workload.passes);
  sheet.add_instructions("issue.chunks", 10 * chunks * sheet.workload.passes);
  sheet.add_stretch(has_columns ? "memory.columns" : "memory.open_rows", 1);
  sheet.add_stretch(has_columns ? "memory.columns_blocks" : "memory.open_rows_few_blocks",
                    has_columns ? schedule.blocks_per_sm - 1 : 1.0 / schedule.blocks_per_sm);
  sheet.add_stretch("memory.open_loop_unroll", sheet.loop.unroll / 8.0);
  sheet.add_stretch("memory.open_loop_few_threads", 256.0 / (schedule.threads() * schedule.blocks_per_sm));
  sheet.add_stretch("memory.open_loop_many_threads", schedule.threads() * schedule.blocks_per_sm / 1024.0);
  sheet.add_stretch("memory.open_loop_cluster",
                    if_so(schedule.team() == Team::cluster) * std::log2(real(sheet.grid.team_size)));
  sheet.add_stretch("memory.open_loop_grid", if_so(schedule.team() == Team::grid));
  if (!copies_through_l1(schedule, sheet.workload)) return;
  sheet.add_stretch("memory.l1_copies_little_unrolled", 1.0 / sheet.loop.unroll);
  sheet.add_stretch("memory.l1_copies_few_threads", 256.0 / (schedule.threads() * schedule.blocks_per_sm));
  sheet.add_stretch("memory.l1_copies_blocks", schedule.blocks_per_sm - 1);
}

std::vector<CostFeature> cost_features(const Schedule& schedule, const Workload& workload, const Target& target,
                                       SymbolValues sizes) {
  CostSheet sheet(schedule, workload, target, sizes);
  add_memory(sheet);
  add_issue(sheet);
  add_reductions(sheet);
  add_launch(sheet);
  rules_of(schedule).add_costs(sheet);
  return std::move(sheet.features);
}

}  // namespace normrun::cuda
