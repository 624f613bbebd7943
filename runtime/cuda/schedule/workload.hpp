#pragma once

#include "compiler/region/loop_nest.hpp"
#include "cuda/schedule/access_patterns.hpp"
#include "cuda/schedule/schedule.hpp"

namespace normrun::cuda {

/// A tensor that a kernel reads along the loop.
struct LoopInput {
  int term;
  AccessPattern pattern;
  /// Bytes of one vector.
  int bytes;
  /// How many passes read it.
  int reads;
  bool full;
  bool same_for_all_slabs;
  /// Only the last of several passes reads it, at an address that needs no index.
  bool is_late;

  int words() const { return (bytes + 3) / 4; }
  bool can_copy_async(const Schedule& schedule) const {
    using enum AccessPattern;
    return full && (pattern == aligned || pattern == shifted || schedule.as_run(pattern) == transposed) && bytes >= 4;
  }
};

/// A full-size tensor that is not contiguous along a thread's vector.
struct ScatteredAccess {
  /// Who accesses the next element in memory: the same vector, the next row or step, or nothing nearby.
  enum class Neighbour { along, across, none };
  Neighbour neighbour = Neighbour::none;
  int element_bytes = 0;
  bool is_store = false;
  int passes = 1;
  AccessPattern pattern = AccessPattern::scattered;

  /// The elements that one instruction moves.
  int width(const Schedule& schedule) const {
    return schedule.as_run(pattern) == AccessPattern::transposed ? transposed_steps : 1;
  }
};

/// Instructions for one element.
struct InstructionMix {
  double all = 0;
  /// The instructions that take the special function unit, which has an eighth of the other units' rate.
  double special = 0;
};

/// What the choice of a schedule needs to know of a region.
struct Workload {
  explicit Workload(const Region& region);

  LoopNest nest;
  Size batches;  ///< In each section.
  Size sections;
  Size length;
  Size columns;
  bool reduces;
  bool batch_invariant;
  int passes;
  /// The number of passes that end with a reduction across threads.
  int reductions = 0;
  std::vector<LoopInput> inputs;
  /// Bytes of one vector of all full-size outputs.
  int stored_bytes = 0;
  /// Some output has rows that start at unaligned addresses.
  bool shifts_stores = false;
  /// Every full-size tensor has rows that start at unaligned addresses.
  bool has_odd_rows = false;
  /// In every full-size tensor, each row begins where the one before ends.
  bool has_dense_rows = false;
  /// The accumulators of the pass that has most: their size, and their registers for one element.
  int accumulator_bytes = 0;
  int accumulator_words = 0;
  /// Registers for one element: of reductions over the batch, and of the per-column values that one pass reads.
  int batch_sum_words = 0;
  int broadcast_words = 0;
  /// The element size of the widest sum over the batch, in bytes.
  int widest_batch_sum = 0;
  /// Arithmetic on one element, over all passes.
  int operations = 0;
  /// Instructions for one element: over all passes, and in the last pass alone.
  InstructionMix instructions{};
  double last_pass_instructions = 0;
  /// The number of terms that are computed once for a slab, and of per-column values that are broadcast to the passes.
  int slab_operations = 0;
  /// It runs Philox, whose counter and key take registers.
  bool draws = false;
  int broadcasts = 0;
  std::vector<ScatteredAccess> scattered;
  int full_stores = 0;
  /// A store waits for all blocks, so the launch must be cooperative.
  bool waits_for_grid = false;

  /// Elements of the loop in one vector.
  int elements_per_step() const { return nest.has_columns() ? 1 : nest.vector; }
  /// Bytes of one vector of all full-size inputs.
  int loaded_bytes() const;
  bool can_transpose() const;
  bool sums_over_batch() const { return batch_sum_words != 0; }
};

}  // namespace normrun::cuda
