#include "cuda/schedule/resources.hpp"

#include "base/algorithms.hpp"

namespace normrun::cuda {
namespace {

int whole_vectors(int bytes) { return static_cast<int>(round_up(bytes, vector_bytes)); }

int input_step_bytes(const Schedule& schedule, const Workload& workload, const LoopInput& input) {
  return storage_of(schedule, input) == Storage::shared ? rules_of(schedule).step_bytes(schedule, workload, input) : 0;
}

}  // namespace

SharedLayout::SharedLayout(const Schedule& schedule, const Workload& workload) {
  const BlockShape& block = schedule.block;
  const int warps = block.threads() / warp_size;
  const int accumulators = workload.accumulator_bytes;
  int input_bytes = 0;
  for (const LoopInput& input : workload.inputs) {
    inputs.push_back(input_bytes);
    input_bytes += input_step_bytes(schedule, workload, input) * schedule.loop().shared_steps;
  }
  // After the last slab, a block's rows merge their batch sums in the memory that held the inputs.
  stores =
      std::max(input_bytes, block.rows > 1 ? block.threads() * workload.nest.vector * workload.widest_batch_sum : 0);
  pacer = stores + rules_of(schedule).store_bytes(schedule, workload);
  scratch = pacer + rules_of(schedule).pacer_bytes(schedule);
  const bool is_cluster = schedule.team() == Team::cluster;
  if (workload.nest.has_columns()) {
    const int width = block.column_threads * workload.nest.vector;
    const int partials = block.column_threads <= warp_size ? warps : block.reduce_threads;
    const int inboxes = schedule.persistent || workload.reductions > 1 ? 2 : 1;
    broadcast = scratch + whole_vectors(partials * width * accumulators);
    team = broadcast + 2 * width * static_cast<int>(sizeof(double));
    total =
        team + (is_cluster ? cluster_barrier_bytes + inboxes * schedule.cooperation.size * width * accumulators : 0);
  } else {
    broadcast = team = scratch + (block.reduce_threads > warp_size ? whole_vectors(2 * warps * accumulators) : 0);
    total = team + (is_cluster ? cluster_barrier_bytes + 2 * schedule.cooperation.size * accumulators
                    : schedule.team() == Team::grid ? accumulators
                                                    : 0);
  }
}

int shared_step_bytes(const Schedule& schedule, const Workload& workload) {
  int bytes = 0;
  for (const LoopInput& input : workload.inputs) bytes += input_step_bytes(schedule, workload, input);
  return bytes;
}

int shared_steps_that_fit(const Schedule& schedule, const Workload& workload, const Target& target, int blocks_per_sm) {
  const int step_bytes = shared_step_bytes(schedule, workload);
  if (step_bytes == 0) return 0;
  const int other_bytes = SharedLayout(schedule, workload).total - step_bytes * schedule.loop().shared_steps;
  // Shared memory is carved out of L1, in steps of about this size.
  const int spared_for_l1 = copies_through_l1(schedule, workload) ? (32 << 10) / blocks_per_sm : 0;
  return (target.shared_bytes_for(blocks_per_sm) - spared_for_l1 - other_bytes) / step_bytes;
}

int warp_tile_bytes(const Schedule& schedule, const Workload& workload, int bytes_per_vector) {
  const int vector = workload.nest.vector;
  const int elements = warp_tile_capacity(rules_of(schedule).elements_per_thread(schedule, workload), vector);
  return schedule.threads() / warp_size * elements / vector * bytes_per_vector;
}

bool copies_through_l1(const Schedule& schedule, const Workload& workload) {
  return std::ranges::any_of(workload.inputs, [&](const LoopInput& input) {
    const int copies = input.pattern == AccessPattern::transposed ? workload.nest.vector / transposed_steps : 1;
    return storage_of(schedule, input) == Storage::shared && input.bytes / copies < vector_bytes;
  });
}

int launch_shared_bytes(const Schedule& schedule, const Workload& workload, const Target& target) {
  const int needed = SharedLayout(schedule, workload).total;
  if (!workload.sums_over_batch()) return needed;
  // Under programmatic dependent launch, blocks go wherever there is room first, and could crowd onto a few SMs.
  // Asking for this much leaves no room for one block more than planned.
  return std::max(needed, target.shared_bytes_for(schedule.blocks_per_sm + 1) + 256);
}

int estimated_registers(const Schedule& schedule, const Workload& workload) {
  const int vector = workload.nest.vector;
  const LoopShape loop = schedule.loop();
  int registers = 16 + vector + (schedule.persistent ? 14 : 0) + (loop.steps == 0 ? 8 : 0) +
                  (schedule.team() == Team::grid ? 8 : 0);
  for (const LoopInput& input : workload.inputs) {
    const Storage storage = storage_of(schedule, input);
    const bool is_held = storage == Storage::slab_registers || storage == Storage::kernel_registers;
    // Between passes, ptxas keeps some 16-bit vectors converted to float, which takes more registers.
    if (storage == Storage::slab_registers && input.reads > 1 && input.pattern != AccessPattern::shifted)
      registers += (vector - input.words()) * loop.steps / 3;
    // A vector that is loaded ahead counts once, since the loop has widened the one before it by then.
    registers += rules_of(schedule).step_registers(workload, input) * (is_held ? loop.steps : loop.unroll);
    const AccessPattern pattern = schedule.as_run(input.pattern);
    registers += pattern == AccessPattern::aligned ? 2 : pattern == AccessPattern::transposed ? 4 : 8;
  }
  // A transposed output waits for the end of its run.
  for (const ScatteredAccess& access : workload.scattered)
    registers += access.is_store ? (access.width(schedule) - 1) * access.element_bytes * vector / 4 : 0;
  if (workload.nest.segment > 1) registers += 8;
  if (workload.draws) registers += 8;
  if (workload.nest.has_columns()) registers += vector * (workload.broadcast_words + workload.accumulator_words);
  return registers + workload.batch_sum_words * rules_of(schedule).elements_per_thread(schedule, workload);
}

int register_limit(int threads_per_sm) {
  // Each of the four warp schedulers has a quarter of the registers, and gives them to a warp in units of 8 a thread.
  const auto threads = static_cast<int>(round_up(threads_per_sm, 4 * warp_size));
  return std::min(max_thread_registers, registers_per_sm / threads / 8 * 8);
}

int blocks_by_registers(const Schedule& schedule, const Workload& workload) {
  const auto registers = static_cast<int>(round_up(estimated_registers(schedule, workload), 8));
  // Each of the four warp schedulers has a quarter of the registers, and holds whole warps.
  const int warps = registers_per_sm / 4 / (warp_size * registers) * 4;
  return registers > max_thread_registers ? 0 : warps / (schedule.threads() / warp_size);
}

bool is_cooperative(const Schedule& schedule, const Workload& workload) {
  return schedule.team() == Team::grid || workload.waits_for_grid;
}

std::int64_t capacity_of(const Schedule& schedule, const Workload& workload, const Target& target) {
  const std::int64_t sms = target.sm_count - (is_cooperative(schedule, workload) ? target.spared_sms : 0);
  const std::int64_t blocks = sms * schedule.blocks_per_sm;
  const int size = schedule.cooperation.size;
  return schedule.team() == Team::cluster ? std::max<std::int64_t>(blocks / size, 1) * size : blocks;
}

std::int64_t mailbox_bytes(const Schedule& schedule, const Workload& workload, const Target& target) {
  if (schedule.team() != Team::grid)
    return rules_of(schedule).pacer_bytes(schedule) != 0 ? progress_counters * progress_counter_bytes : 0;
  const int width = workload.nest.has_columns() ? schedule.block.column_threads * workload.nest.vector : 1;
  // Each team has one mailbox more than it has blocks.
  return 2 * capacity_of(schedule, workload, target) * packets_per_mailbox(workload.accumulator_bytes, width) *
         packet_bytes;
}

}  // namespace normrun::cuda
