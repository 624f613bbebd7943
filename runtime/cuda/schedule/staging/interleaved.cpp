// A ring for rows that start at unaligned addresses. Each warp copies its tile, a part of one row or several short
// rows, as aligned vectors, and its threads take single elements of it.
#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "cuda/schedule/candidates.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"

namespace normrun::cuda {
namespace {

class InterleavedRules final : public StagingRules {
 public:
  void add_candidates(CandidateList& list) const override {
    const Workload& workload = list.workload();
    if (!workload.has_odd_rows) return;
    for (const RowShape& shape : list.row_shapes()) {
      // Rows that share a warp share its tile, so each must begin where the one before ends.
      if (shape.block.reduce_threads < warp_size && !workload.has_dense_rows) continue;
      for (const int stages : list.stage_counts()) {
        for (const bool holds : list.parameter_choices()) {
          const Schedule schedule = shape.with(InterleavedStaging{shape.steps, stages, holds}, stages > 1);
          if ((stages > 1 || shape.steps > 1) && shared_step_bytes(schedule, workload) != 0) list.add_rows(schedule);
        }
      }
    }
  }

  void add_costs(CostSheet& sheet) const override {
    const Schedule& schedule = sheet.schedule;
    const auto& staging = std::get<InterleavedStaging>(schedule.staging);
    double gathered = 0;
    for (const LoopInput& input : sheet.workload.inputs)
      gathered += !input.full && storage_of(schedule, input) != Storage::kernel_registers ? 1 : 0;
    const int elements = elements_per_thread(schedule, sheet.workload);
    sheet.add_instructions("issue.interleaved_parameters", elements * gathered);
    sheet.add_instructions("issue.interleaved_elements", elements);
    sheet.add_stretch("memory.interleaved_few_blocks", if_so(!schedule.persistent) / schedule.blocks_per_sm);
    sheet.add_stretch("memory.interleaved_holds_for_one_slab", if_so(staging.holds_parameters && !schedule.persistent));
    sheet.add_stretch("memory.interleaved_persistent_blocks", schedule.persistent ? schedule.blocks_per_sm : 0);
  }

  Storage storage_of(const Schedule& schedule, const LoopInput& input) const override {
    return unrolled_storage(schedule, input, std::get<InterleavedStaging>(schedule.staging).holds_parameters,
                            Storage::shared);
  }

  int step_bytes(const Schedule& schedule, const Workload& workload, const LoopInput& input) const override {
    const std::int64_t bytes = divide_up(warp_tile_bytes(schedule, workload, input.bytes), schedule.loop().steps);
    return static_cast<int>(round_up(bytes, vector_bytes));
  }

  int store_bytes(const Schedule& schedule, const Workload& workload) const override {
    return warp_tile_bytes(schedule, workload, workload.stored_bytes);
  }

  /// A full-size input's elements are widened as they are taken. Another input's arrive singly, and are then packed.
  int step_registers(const Workload& workload, const LoopInput& input) const override {
    return input.full ? workload.nest.vector : StagingRules::step_registers(workload, input) + 1;
  }

  int elements_per_thread(const Schedule& schedule, const Workload& workload) const override {
    return static_cast<int>(
        divide_up(workload.length.factor(), schedule.cooperation.size * schedule.block.reduce_threads));
  }

  std::vector<ConfigConstant> constants(const Schedule& schedule, const Workload& workload) const override {
    return {"bool paced = false", fmt::format("int elements_per_thread = {}", elements_per_thread(schedule, workload))};
  }
};

}  // namespace

const StagingRules& interleaved_rules() {
  static const InterleavedRules rules;
  return rules;
}

}  // namespace normrun::cuda
