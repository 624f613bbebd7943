// Slabs of any length. Shared memory holds what it can of the slab's end, and the rest is read again.
#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "cuda/schedule/candidates.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"

namespace normrun::cuda {
namespace {

class QueueRules final : public StagingRules {
 public:
  void add_candidates(CandidateList& list) const override {
    for (Schedule schedule : list.open_loop_teams()) {
      for (const int unroll : {1, 4, 8}) {
        schedule.staging = QueueStaging{unroll};
        // One step at a time is for regions that fit the registers in no other way.
        if (unroll > 1 || list.is_empty()) list.add(schedule);
      }
      if (list.workload().passes > 1) add_queues(list, schedule);
    }
  }

  void add_costs(CostSheet& sheet) const override {
    const auto& queue = std::get<QueueStaging>(sheet.schedule.staging);
    sheet.add_steps_in_flight(queue.depth != 0 ? queue.depth : queue.unroll);
    add_open_loop_costs(sheet);
    if (queue.depth == 0) return;
    sheet.add_stretch("memory.queue_in_grid", if_so(sheet.schedule.team() == Team::grid));
    sheet.add_stretch("memory.queue_overflows", sheet.held < 1 ? 1 : 0);
    // An input that only the last pass reads would otherwise be prefetched while the threads reduce.
    double early_bytes = 0;
    for (const LoopInput& input : sheet.workload.inputs)
      early_bytes += if_so(input.is_late && storage_of(sheet.schedule, input) == Storage::shared) * input.bytes;
    constexpr double reduction_microseconds = 2;
    sheet.add("serial.late_input_in_queue",
              std::min(sheet.target.microseconds_to_move(early_bytes * sheet.vectors), reduction_microseconds) *
                  if_so(sheet.waves <= 1));
    sheet.add("serial.queue_prologue", static_cast<double>(queue.depth) / queue.unroll);
  }

  Storage storage_of(const Schedule& schedule, const LoopInput& input) const override {
    const auto& queue = std::get<QueueStaging>(schedule.staging);
    const bool is_queued =
        queue.depth != 0 && input.can_copy_async(schedule) && (input.reads > 1 || queue.prefetches_all);
    return is_queued ? Storage::shared : unqueued_storage(schedule, input);
  }

  std::vector<ConfigConstant> constants(const Schedule& /*schedule*/, const Workload& /*workload*/) const override {
    return {};
  }

 private:
  static void add_queues(CandidateList& list, const Schedule& team) {
    const bool has_single_reads = std::ranges::any_of(
        list.workload().inputs, [](const LoopInput& input) { return input.full && input.reads == 1; });
    for (const int blocks : {1, 2, 3, 4}) {
      for (const Schedule& schedule : list.persistence_choices(team, blocks)) {
        add_deepest(list, schedule, false, blocks);
        if (has_single_reads) add_deepest(list, schedule, true, blocks);
      }
    }
  }

  static void add_deepest(CandidateList& list, Schedule schedule, bool prefetches_all, int blocks) {
    schedule.staging = QueueStaging{1, 1, prefetches_all};
    const int room = shared_steps_that_fit(schedule, list.workload(), list.target(), blocks);
    for (const int unroll : {4, 2}) {
      schedule.staging = QueueStaging{unroll, room / unroll * unroll, prefetches_all};
      // Less unrolling is for a queue that it fills better, or for want of registers.
      if (room >= unroll && list.add(schedule, blocks) && room % unroll < 2) return;
    }
  }
};

}  // namespace

const StagingRules& queue_rules() {
  static const QueueRules rules;
  return rules;
}

}  // namespace normrun::cuda
