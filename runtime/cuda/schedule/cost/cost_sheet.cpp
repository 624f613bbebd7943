#include "cuda/schedule/cost/cost_sheet.hpp"

#include "base/algorithms.hpp"

namespace normrun::cuda {
namespace {

/// Microseconds for a load from DRAM, while all SMs keep it busy.
constexpr double loaded_latency = 1.3;

/// A cluster must lie within one GPC, so large ones leave some SMs idle.
std::int64_t usable_capacity(const Schedule& schedule, const Workload& workload, const Target& target) {
  const std::int64_t capacity = capacity_of(schedule, workload, target);
  const int size = schedule.cooperation.size;
  if (schedule.team() != Team::cluster || size <= 2) return capacity;
  // GPCs have 16 or 18 SMs, and a few have fewer.
  const std::int64_t gpcs = std::max(target.sm_count / 16 - (size == 16 && schedule.blocks_per_sm == 1 ? 1 : 0), 1);
  const std::int64_t per_gpc = std::max(16 * schedule.blocks_per_sm / size, 1);
  return std::min(std::min(gpcs * per_gpc * size, capacity),
                  std::max<std::int64_t>(capacity * 15 / 16 / size, 1) * size);
}

}  // namespace

CostSheet::CostSheet(const Schedule& of_schedule, const Workload& of_workload, const Target& on_target,
                     SymbolValues sizes)
    : schedule(of_schedule),
      workload(of_workload),
      target(on_target),
      loop(schedule.loop()),
      grid(grid_for(schedule, workload, sizes, usable_capacity(schedule, workload, target))),
      vectors(real(workload.sections.value(sizes)) * real(grid.batches) * real(grid.length) * real(grid.columns) /
              workload.nest.vector),
      resident_blocks(real(std::min(usable_capacity(schedule, workload, target), grid.blocks))),
      busy_sms(std::min<double>(target.sm_count, resident_blocks)),
      waves(real(workload.sections.value(sizes)) * real(grid.slabs) * real(grid.team_size) / resident_blocks),
      held(loop.steps != 0 ? 1 : std::min(1.0, loop.held_steps() / real(grid.steps))),
      memory_microseconds(target.microseconds_to_move((workload.loaded_bytes() + workload.stored_bytes) * vectors)) {
  constexpr double lanes_per_sm = 128;
  instruction_microseconds =
      waves * std::ceil(resident_blocks / busy_sms) * schedule.threads() / lanes_per_sm / target.megahertz;
}

void CostSheet::add_steps_in_flight(double steps) {
  const double bytes_per_sm = std::min(steps, real(grid.steps)) * std::max(workload.loaded_bytes(), 1) *
                              schedule.threads() * resident_blocks / busy_sms;
  const double microseconds = target.microseconds_to_move(bytes_per_sm * target.sm_count);
  add_stretch("memory.under_half_a_latency_in_flight", loaded_latency / 2 / microseconds - 1);
  add_stretch("memory.under_a_latency_in_flight", std::min(loaded_latency / microseconds - 1, 1.0));
}

void add_open_loop_costs(CostSheet& sheet) {
  const Schedule& schedule = sheet.schedule;
  const bool has_columns = sheet.workload.nest.has_columns();
  const double chunks = real(divide_up(sheet.grid.steps, sheet.loop.unroll));
  int waiting_passes = 0;
  int passes_ahead = 0;
  bool prefetches = false;
  for (const LoopInput& input : sheet.workload.inputs) {
    const Storage storage = storage_of(schedule, input);
    if (storage == Storage::none) waiting_passes = std::max(waiting_passes, input.reads);
    if (storage == Storage::ahead) passes_ahead = std::max(passes_ahead, input.reads);
    prefetches |= storage == Storage::prefetched;
  }
  // A load that does not go through shared memory is waited for in each chunk.
  sheet.add_per_wave("serial.direct_loads", chunks * waiting_passes / schedule.blocks_per_sm);
  sheet.add_per_wave("serial.loads_ahead", chunks * passes_ahead / schedule.blocks_per_sm);
  sheet.add_per_wave("serial.prefetched_loads", chunks * if_so(prefetches) / schedule.blocks_per_sm);
  sheet.add_stretch(has_columns ? "memory.columns_blocks" : "memory.open_rows_few_blocks",
                    has_columns ? schedule.blocks_per_sm - 1 : 1.0 / schedule.blocks_per_sm);
  sheet.add_stretch("memory.open_loop_unroll", sheet.loop.unroll / 8.0);
  sheet.add_stretch("memory.open_loop_many_threads", schedule.threads() * schedule.blocks_per_sm / 1024.0);
  sheet.add_stretch("memory.open_loop_grid_blocks",
                    if_so(schedule.team() == Team::grid) * (schedule.blocks_per_sm - 1));
  // Teams that drift apart read while others write, and fill each other's pauses.
  const double in_step = sheet.workload.passes > 1 ? 1 / std::ceil(sheet.waves) : 0;
  if (schedule.team() != Team::grid) sheet.add_stretch("memory.teams_in_step", in_step);
  if (!copies_through_l1(schedule, sheet.workload)) return;
  sheet.add_stretch("memory.l1_copies_few_threads", 256.0 / (schedule.threads() * schedule.blocks_per_sm));
  sheet.add_stretch("memory.l1_copies_blocks", schedule.blocks_per_sm - 1);
}

std::vector<CostFeature> cost_features(const Schedule& schedule, const Workload& workload, const Target& target,
                                       SymbolValues sizes) {
  CostSheet sheet(schedule, workload, target, sizes);
  add_memory_costs(sheet);
  add_issue_costs(sheet);
  add_reduction_costs(sheet);
  add_launch_costs(sheet);
  rules_of(schedule).add_costs(sheet);
  return std::move(sheet.features);
}

}  // namespace normrun::cuda
