// What a kernel's instructions and registers cost.
#include "base/algorithms.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"

namespace normrun::cuda {
namespace {

/// The estimate of registers is rough, so the chance of spills grows as it nears the limit.
void add_spills(CostSheet& sheet, double steps) {
  const Schedule& schedule = sheet.schedule;
  const double slack =
      register_limit(schedule.threads() * schedule.blocks_per_sm) - estimated_registers(schedule, sheet.workload);
  const double temporaries = std::min(sheet.workload.last_pass_instructions, 32.0);
  sheet.add_instructions("issue.registers_over_limit", steps * -slack);
  if (sheet.loop.steps != 0) return;
  sheet.add_instructions("issue.registers_near_limit_in_open_loop", steps * (12 - slack));
  sheet.add_stretch("memory.registers_near_limit_in_open_loop", (temporaries - slack) / 32);
}

}  // namespace

void add_issue_costs(CostSheet& sheet) {
  const Workload& workload = sheet.workload;
  const InstructionMix& mix = workload.instructions;
  const double steps = real(round_up(sheet.grid.steps, sheet.loop.steps != 0 ? 1 : sheet.loop.unroll));
  const double elements = sheet.loop.steps != 0 ? rules_of(sheet.schedule).elements_per_thread(sheet.schedule, workload)
                                                : steps * workload.nest.vector;
  sheet.add_instructions("issue.arithmetic", elements * mix.all);
  sheet.add_instructions("issue.special_functions", elements * mix.special);
  double accesses = workload.full_stores;
  for (const LoopInput& input : workload.inputs) accesses += input.reads;
  sheet.add_instructions("issue.accesses", steps * accesses);
  if (!workload.nest.has_columns()) {
    sheet.add_instructions("issue.row_reductions",
                           workload.reductions * workload.accumulator_bytes *
                               std::log2(2.0 * std::min(sheet.schedule.block.reduce_threads, 64)));
  }
  add_spills(sheet, steps);

  // Few warps cannot hide an instruction's latency, and the busiest of an SM's four schedulers sets the pace.
  const double warps = std::ceil(sheet.resident_blocks / sheet.busy_sms) * sheet.schedule.threads() / (4 * warp_size);
  const double all = elements * mix.all + 4 * steps * accesses;
  sheet.add_instructions("issue.few_warps", all / warps);
  sheet.add_instructions("issue.uneven_schedulers", all * (std::ceil(warps) / warps - 1));
  // While a block works on what it holds, it asks little of memory, unless other blocks fill the gap.
  const double last_pass = sheet.held * elements * workload.last_pass_instructions * (1 + 1 / warps);
  const bool has_neighbours = sheet.schedule.blocks_per_sm > 1 && sheet.waves > 1;
  if (sheet.loop.steps == 0) {
    sheet.add_instructions("serial.held_work", has_neighbours ? 0 : last_pass);
    sheet.add_instructions("serial.open_loop_work_of_few_warps", all / warps);
  } else {
    sheet.add_instructions(sheet.schedule.persistent ? "serial.unrolled_persistent_work" : "latency.work_after_loads",
                           all);
  }
}

}  // namespace normrun::cuda
