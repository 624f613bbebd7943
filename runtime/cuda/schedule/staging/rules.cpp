#include "cuda/schedule/staging/rules.hpp"

#include "base/algorithms.hpp"

namespace normrun::cuda {

std::vector<const StagingRules*> all_staging_rules() {
  return {&register_rules(), &ring_rules(), &interleaved_rules(), &queue_rules(), &resident_rules()};
}

const StagingRules& rules_of(const Schedule& schedule) {
  static const std::vector<const StagingRules*> rules = all_staging_rules();
  return *rules[schedule.staging.index()];
}

int StagingRules::step_bytes(const Schedule& schedule, const Workload& /*workload*/, const LoopInput& input) const {
  // A shifted run of neighbouring threads spans one aligned vector more.
  const int runs = schedule.threads() / std::min(schedule.block.reduce_threads, warp_size);
  const int vectors = schedule.threads() + (input.pattern == AccessPattern::shifted ? runs : 0);
  return static_cast<int>(round_up(input.bytes * vectors, vector_bytes));
}

int StagingRules::store_bytes(const Schedule& schedule, const Workload& workload) const {
  return workload.shifts_stores ? schedule.threads() * vector_bytes : 0;
}

int StagingRules::step_registers(const Workload& /*workload*/, const LoopInput& input) const {
  // A shifted vector is cut from two aligned ones.
  return input.words() * (input.pattern == AccessPattern::shifted ? 2 : 1);
}

int StagingRules::elements_per_thread(const Schedule& schedule, const Workload& workload) const {
  return schedule.loop().steps * workload.nest.vector;
}

Storage unrolled_storage(const Schedule& schedule, const LoopInput& input, bool holds_parameters, Storage full_size) {
  if (input.full) return input.can_copy_async(schedule) ? full_size : Storage::slab_registers;
  if (!holds_parameters) return Storage::none;
  return input.same_for_all_slabs && schedule.persistent ? Storage::kernel_registers : Storage::slab_registers;
}

Storage unqueued_storage(const Schedule& schedule, const LoopInput& input) {
  const bool is_aligned = input.pattern == AccessPattern::aligned;
  if (input.full) return input.is_late && is_aligned ? Storage::prefetched : Storage::none;
  // Without a queue, a chunk waits for its full-size inputs anyway.
  const bool has_queue = schedule.loop().shared_steps != 0;
  return has_queue && (is_aligned || input.pattern == AccessPattern::uniform) ? Storage::ahead : Storage::none;
}

}  // namespace normrun::cuda
