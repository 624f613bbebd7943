// Whole rows in a cp.async pipeline. With several stages the kernel is persistent, and loads rows ahead of their turn.
#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "cuda/schedule/candidates.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"

namespace normrun::cuda {
namespace {

class RingRules final : public StagingRules {
 public:
  void add_candidates(CandidateList& list) const override {
    if (list.workload().has_odd_rows) return;
    for (const RowShape& shape : list.row_shapes()) {
      for (const int stages : list.stage_counts()) {
        // One stage only saves registers, which short rows do not lack.
        if (!shape.has_long_accesses || (stages == 1 && shape.steps < 4)) continue;
        for (const bool holds : list.parameter_choices()) add_forms(list, shape, {shape.steps, stages, holds});
      }
    }
  }

  void add_costs(CostSheet& sheet) const override {
    const Schedule& schedule = sheet.schedule;
    const auto& ring = std::get<RingStaging>(schedule.staging);
    sheet.add_steps_in_flight(sheet.loop.shared_steps);
    sheet.add_stretch(
        sheet.workload.sums_over_batch() ? "memory.ring_batch_sums_over_4_steps" : "memory.ring_over_4_steps",
        ring.steps - 4);
    sheet.add("serial.ring_prologue", ring.stages);
    if (ring.paced) {
      sheet.add("serial.paced", 1);
      sheet.add_stretch("memory.paced_bytes", shared_step_bytes(schedule, sheet.workload) * sheet.loop.shared_steps *
                                                  schedule.blocks_per_sm / 131072.0);
      sheet.add_per_wave("issue.pacing_in_clusters", schedule.team() == Team::cluster ? 1 : 0);
    } else if (schedule.persistent) {
      // SMs get unequal shares of the bandwidth, and fixed shares of the work wait for the slowest.
      const int ring_bytes =
          shared_step_bytes(schedule, sheet.workload) * sheet.loop.shared_steps * schedule.blocks_per_sm;
      sheet.add_stretch("memory.ring_persistent", if_so(!sheet.workload.sums_over_batch()));
      sheet.add_stretch("memory.ring_batch_sums_blocks",
                        if_so(sheet.workload.sums_over_batch() && schedule.blocks_per_sm > 1 &&
                              schedule.block.reduce_threads < warp_size));
      sheet.add_stretch("memory.ring_persistent_in_cluster",
                        if_so(!sheet.workload.sums_over_batch() && schedule.team() == Team::cluster) / ring.steps);
      sheet.add_stretch("memory.ring_persistent_bytes", ring_bytes / 131072.0);
      sheet.add_stretch("memory.ring_batch_sums_over_32_kib",
                        if_so(sheet.workload.sums_over_batch()) * std::min(ring_bytes / 32768.0 - 1, 1.0));
    } else {
      sheet.add_stretch(schedule.team() == Team::block ? "memory.ring_one_stage" : "memory.ring_one_stage_in_cluster",
                        1);
      sheet.add_stretch("memory.ring_one_stage_few_blocks", 1.0 / schedule.blocks_per_sm);
    }
  }

  Storage storage_of(const Schedule& schedule, const LoopInput& input) const override {
    return unrolled_storage(schedule, input, std::get<RingStaging>(schedule.staging).holds_parameters, Storage::shared);
  }

  int pacer_bytes(const Schedule& schedule) const override {
    const auto& ring = std::get<RingStaging>(schedule.staging);
    return ring.paced ? ring.stages * vector_bytes : 0;
  }

  std::vector<ConfigConstant> constants(const Schedule& schedule, const Workload& /*workload*/) const override {
    return {fmt::format("bool paced = {}", std::get<RingStaging>(schedule.staging).paced)};
  }

 private:
  static void add_forms(CandidateList& list, const RowShape& shape, RingStaging ring) {
    const Schedule unpaced = shape.with(ring, ring.stages > 1);
    if (shared_step_bytes(unpaced, list.workload()) == 0) return;
    list.add_rows(unpaced);
    ring.paced = true;
    for (const int blocks : {1, 2}) {
      if (can_pace(list.workload(), shape, blocks)) list.add(shape.with(ring, true), blocks);
    }
  }

  static bool can_pace(const Workload& workload, const RowShape& shape, int blocks) {
    // Pacing is for fixed shares of rows. Shifted stores leave a block no time to spare.
    if (!workload.sums_over_batch() || workload.nest.section_axes != 0 || workload.shifts_stores) return false;
    // A row within one warp has no barrier at which to wait for the sleeping thread. Large teams have no time to spare.
    if (shape.block.reduce_threads <= warp_size || shape.cooperation.team == Team::grid || shape.cooperation.size > 2)
      return false;
    // Pace only with 32 KiB or more in flight per SM; below that, blocks do not drift.
    int bytes = workload.stored_bytes;
    for (const LoopInput& input : workload.inputs) bytes += input.full ? input.bytes : 0;
    const int threads = shape.block.threads() * blocks;
    return threads >= 256 && bytes * shape.steps * threads >= 32 << 10;
  }
};

}  // namespace

const StagingRules& ring_rules() {
  static const RingRules rules;
  return rules;
}

}  // namespace normrun::cuda
