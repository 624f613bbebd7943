// The slab stays in registers: every map, and rows short enough for it.
#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "cuda/schedule/candidates.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"

namespace normrun::cuda {
namespace {

class RegisterRules final : public StagingRules {
 public:
  void add_candidates(CandidateList& list) const override {
    if (!list.workload().reduces) return add_maps(list);
    for (const RowShape& shape : list.row_shapes()) {
      if (!shape.has_long_accesses) continue;
      for (const bool holds : list.parameter_choices())
        list.add_rows(shape.with(RegisterStaging{shape.steps, std::min(shape.steps, 4), holds}, false));
    }
  }

  void add_costs(CostSheet& sheet) const override {
    const Schedule& schedule = sheet.schedule;
    const int steps = sheet.loop.steps;
    sheet.add_steps_in_flight(steps);
    if (!sheet.workload.reduces) {
      sheet.add_stretch("memory.map_few_blocks", 1.0 / schedule.blocks_per_sm);
      sheet.add_stretch("memory.map_steps", steps / 8.0);
      // Each block first broadcasts its columns' parameters.
      sheet.add_stretch("memory.map_broadcasts", static_cast<double>(sheet.workload.broadcasts) / (steps * steps));
      return;
    }
    sheet.add_stretch(schedule.persistent ? "memory.registers_persistent" : "memory.registers", 1);
    sheet.add_stretch("memory.registers_few_blocks", 1.0 / schedule.blocks_per_sm);
    sheet.add_stretch("memory.registers_over_4_steps", steps - 4);
    sheet.add_stretch("memory.registers_odd_rows", sheet.workload.has_odd_rows ? 1 : 0);
  }

  Storage storage_of(const Schedule& schedule, const LoopInput& input) const override {
    return unrolled_storage(schedule, input, std::get<RegisterStaging>(schedule.staging).holds_parameters,
                            Storage::slab_registers);
  }

  std::vector<ConfigConstant> constants(const Schedule& /*schedule*/, const Workload& /*workload*/) const override {
    return {"bool paced = false"};
  }

 private:
  static void add_maps(CandidateList& list) {
    for (const int steps : {1, 2, 4, 8}) {
      for (const int threads : {128, 256, 512}) {
        for (const BlockShape& block : map_blocks(list, steps, threads)) {
          for (const Schedule& schedule :
               list.transposing_choices({block, RegisterStaging{steps, steps, true}, Cooperation::split()}))
            list.add(schedule);
        }
      }
    }
  }

  static std::vector<BlockShape> map_blocks(const CandidateList& list, int steps, int threads) {
    const Workload& workload = list.workload();
    if (workload.nest.has_columns()) return list.column_blocks(threads);
    if (!workload.length.is_static()) return {{.reduce_threads = threads}};
    const std::int64_t vectors = divide_up(workload.length.factor(), workload.nest.vector);
    const std::int64_t blocks_per_row = divide_up(vectors, std::int64_t{steps} * threads);
    const int reduce_threads = list.row_threads_for(divide_up(vectors, steps * blocks_per_row));
    return {{threads / reduce_threads, reduce_threads}};
  }
};

}  // namespace

const StagingRules& register_rules() {
  static const RegisterRules rules;
  return rules;
}

}  // namespace normrun::cuda
