// Two passes over a slab far larger than the chip holds. Shared memory keeps the slab's start, and L2 its end.
#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "cuda/schedule/candidates.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"

namespace normrun::cuda {
namespace {

class ResidentRules final : public StagingRules {
 public:
  void add_candidates(CandidateList& list) const override {
    if (list.workload().passes != 2) return;
    for (const Schedule& team : list.open_loop_teams()) {
      if (team.team() == Team::block) continue;
      for (const int blocks : {1, 2}) {
        for (const Schedule& schedule : list.persistence_choices(team, blocks)) add_forms(list, schedule, blocks);
      }
    }
  }

  void add_costs(CostSheet& sheet) const override {
    sheet.add_steps_in_flight(std::get<ResidentStaging>(sheet.schedule.staging).depth);
    add_open_loop_costs(sheet);
    sheet.add_stretch("memory.resident_in_grid", if_so(sheet.schedule.team() == Team::grid));
    sheet.add_stretch("memory.resident_blocks", sheet.schedule.blocks_per_sm - 1);
    sheet.add_stretch("memory.resident_ends_with_its_slab", if_so(!sheet.schedule.persistent && sheet.waves > 1));
    sheet.add_per_wave("serial.resident_turnaround", 1);
    sheet.add_per_wave("serial.stash", sheet.loop.stashed_steps / 64.0);
  }

  Storage storage_of(const Schedule& schedule, const LoopInput& input) const override {
    return input.can_copy_async(schedule) && input.reads > 1 ? Storage::shared : unqueued_storage(schedule, input);
  }

  std::vector<ConfigConstant> constants(const Schedule& schedule, const Workload& /*workload*/) const override {
    return {fmt::format("int queue_steps = {}", std::get<ResidentStaging>(schedule.staging).depth)};
  }

 private:
  static void add_forms(CandidateList& list, Schedule schedule, int blocks) {
    schedule.staging = ResidentStaging{1, 1};
    const int room = shared_steps_that_fit(schedule, list.workload(), list.target(), blocks);
    if (room <= 0) return;
    // 32 to 64 KiB in flight per SM fill the memory system. More would only take room from the resident part.
    for (const int kib : {32, 64}) {
      const int steps_in_flight = (kib << 10) / blocks / shared_step_bytes(schedule, list.workload());
      for (const int unroll : {4, 2}) {
        const int depth = std::max(steps_in_flight / unroll, 2) * unroll;
        const int resident = room / unroll * unroll - depth;
        schedule.staging = ResidentStaging{unroll, resident, depth};
        if (depth <= 2 * steps_in_flight && depth <= resident && list.add(schedule, blocks))
          add_with_stash(list, schedule, blocks);
      }
    }
  }

  static void add_with_stash(CandidateList& list, Schedule schedule, int blocks) {
    const Workload& workload = list.workload();
    int step_registers = 0;
    for (const LoopInput& input : workload.inputs) {
      if (cuda::storage_of(schedule, input) != Storage::shared) continue;
      // A shifted vector lies partly in the next thread's slot.
      if (input.pattern == AccessPattern::shifted) return;
      step_registers += input.words();
    }
    // The estimate leaves ptxas room to spare. Where that is wrong, it spills the stash first, which it touches least.
    constexpr int overestimate = 16;
    const int spare =
        register_limit(schedule.threads() * blocks) - estimated_registers(schedule, workload) + overestimate;
    auto& staging = std::get<ResidentStaging>(schedule.staging);
    staging.stash = std::min(spare / step_registers / staging.unroll * staging.unroll, staging.resident);
    if (4 * staging.stash >= staging.resident) list.add(schedule, blocks);
  }
};

}  // namespace

const StagingRules& resident_rules() {
  static const ResidentRules rules;
  return rules;
}

}  // namespace normrun::cuda
