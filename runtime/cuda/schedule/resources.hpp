#pragma once

#include "cuda/schedule/staging/rules.hpp"
#include "cuda/schedule/target.hpp"

/// What a schedule takes of the GPU: shared memory, registers, and mailboxes in the workspace.
namespace normrun::cuda {

/// Byte offsets in a block's shared memory.
struct SharedLayout {
  SharedLayout(const Schedule& schedule, const Workload& workload);

  std::vector<int> inputs;  ///< By loop input. They come first.
  int stores;               ///< Where unaligned output rows are regrouped into aligned vectors.
  int pacer;
  int scratch;  ///< For reducing across warps.
  int broadcast;
  int team;
  int total;
};

/// Shared memory for one step of all the inputs that are stored there.
int shared_step_bytes(const Schedule& schedule, const Workload& workload);
/// How many such steps fit beside the block's other shared memory, at that occupancy.
int shared_steps_that_fit(const Schedule& schedule, const Workload& workload, const Target& target, int blocks_per_sm);
/// The shared memory for one tile of each warp of an interleaved block, for a tensor with so many bytes per vector.
int warp_tile_bytes(const Schedule& schedule, const Workload& workload, int bytes_per_vector);
/// cp.async of under 16 bytes goes through L1, whose size then bounds the copies in flight.
bool copies_through_l1(const Schedule& schedule, const Workload& workload);
/// The shared memory that a launch asks for. It may be more than the kernel uses, to cap the occupancy.
int launch_shared_bytes(const Schedule& schedule, const Workload& workload, const Target& target);

/// The most registers that a thread may have while an SM holds so many threads.
int register_limit(int threads_per_sm);
/// Registers that a thread is expected to need beside its stash, and the occupancy that they allow.
int estimated_registers(const Schedule& schedule, const Workload& workload);
int blocks_by_registers(const Schedule& schedule, const Workload& workload);

/// The blocks of one wave.
std::int64_t capacity_of(const Schedule& schedule, const Workload& workload, const Target& target);
/// Whether all blocks of the launch must be resident at once.
bool is_cooperative(const Schedule& schedule, const Workload& workload);
/// The workspace for the teams' mailboxes or progress counters, enough for any sizes.
std::int64_t mailbox_bytes(const Schedule& schedule, const Workload& workload, const Target& target);

}  // namespace normrun::cuda
