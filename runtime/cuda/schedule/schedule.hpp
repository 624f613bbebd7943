#pragma once

#include <algorithm>
#include <string>
#include <variant>

#include "cuda/launch.cuh"

namespace normrun::cuda {

/// A block's threads are [rows][reduce_threads][column_threads], rounded up to whole warps.
struct BlockShape {
  int rows = 1;
  int reduce_threads = 1;
  int column_threads = 1;

  int threads() const { return (rows * reduce_threads * column_threads + 31) / 32 * 32; }
  bool operator==(const BlockShape&) const = default;
};

/// What all staging kinds say about a thread's loop over its slab. A step is one vector per thread.
struct LoopShape {
  /// 0 where the sizes decide at run time.
  int steps;
  /// Steps whose loads are issued together.
  int unroll;
  /// Steps that shared memory holds.
  int shared_steps;
  /// Further steps that spare registers hold for shared memory.
  int stashed_steps = 0;

  int held_steps() const { return shared_steps + stashed_steps; }
};

// Each staging kind lists its fields for printing and parsing. Its rules are in staging/, in the file of its name.

/// The slab stays in registers.
struct RegisterStaging {
  static constexpr const char* name = "registers";
  int steps = 1;
  int unroll = 1;
  /// Scales and biases are loaded with the slab, rather than in each pass.
  bool holds_parameters = false;

  LoopShape loop() const { return {steps, unroll, 0}; }
  void fields(auto&& field) {
    field("steps", steps), field("unroll", unroll), field("holds_parameters", holds_parameters);
  }
  bool operator==(const RegisterStaging&) const = default;
};

/// Whole slabs wait in a cp.async pipeline in shared memory.
struct RingStaging {
  static constexpr const char* name = "ring";
  int steps = 1;
  int stages = 1;
  bool holds_parameters = false;
  /// Teams that are ahead wait for the others.
  bool paced = false;

  LoopShape loop() const { return {steps, std::min(steps, stages > 1 ? 2 : 4), stages * steps}; }
  void fields(auto&& field) {
    field("steps", steps), field("stages", stages), field("holds_parameters", holds_parameters), field("paced", paced);
  }
  bool operator==(const RingStaging&) const = default;
};

/// A ring for rows that start at unaligned addresses: warps copy aligned vectors, and threads take single elements.
struct InterleavedStaging {
  static constexpr const char* name = "interleaved";
  int steps = 1;
  int stages = 1;
  bool holds_parameters = false;

  LoopShape loop() const { return {steps, 1, stages * steps}; }
  void fields(auto&& field) {
    field("steps", steps), field("stages", stages), field("holds_parameters", holds_parameters);
  }
  bool operator==(const InterleavedStaging&) const = default;
};

/// A slab of any length flows through a queue in shared memory, and what does not fit is read again.
struct QueueStaging {
  static constexpr const char* name = "queue";
  int unroll = 1;
  /// In steps. With 0, every pass loads from global memory.
  int depth = 0;
  /// It also takes the inputs that only one pass reads.
  bool prefetches_all = false;

  LoopShape loop() const { return {0, unroll, depth}; }
  void fields(auto&& field) { field("unroll", unroll), field("depth", depth), field("prefetches_all", prefetches_all); }
  bool operator==(const QueueStaging&) const = default;
};

/// The start of a very long slab stays in shared memory and spare registers, beside a short queue for the rest.
struct ResidentStaging {
  static constexpr const char* name = "resident";
  int unroll = 1;
  /// All three in steps.
  int resident = 0;
  int depth = 0;
  int stash = 0;

  LoopShape loop() const { return {0, unroll, resident + depth, stash}; }
  void fields(auto&& field) {
    field("unroll", unroll), field("resident", resident), field("depth", depth), field("stash", stash);
  }
  bool operator==(const ResidentStaging&) const = default;
};

/// In the order of `StagingKind`.
using Staging = std::variant<RegisterStaging, RingStaging, InterleavedStaging, QueueStaging, ResidentStaging>;

/// Which blocks work on one slab, and how many.
struct Cooperation {
  Team team = Team::block;
  /// 0 where the sizes decide at run time.
  int size = 1;

  static Cooperation split() { return {Team::split, 0}; }
  static Cooperation cluster(int size) { return {Team::cluster, size}; }
  static Cooperation grid(int size = 0) { return {Team::grid, size}; }
  bool operator==(const Cooperation&) const = default;
};

/// Every choice that is fixed when a kernel is compiled. It is correct at any sizes; only its speed depends on them.
struct Schedule {
  BlockShape block{};
  Staging staging{};
  Cooperation cooperation{};
  /// The grid is only as large as the GPU, and each team takes many slabs.
  bool persistent = false;
  /// The occupancy that its launch bounds ask for.
  int blocks_per_sm = 1;
  /// Threads take runs of steps, so that they can access tensors of the other layout in vectors too.
  bool transposes = false;

  /// Without `transposes`, such a tensor moves an element at a time.
  AccessPattern as_run(AccessPattern pattern) const {
    return pattern == AccessPattern::transposed && !transposes ? AccessPattern::scattered : pattern;
  }
  LoopShape loop() const {
    return std::visit([](const auto& kind) { return kind.loop(); }, staging);
  }
  StagingKind kind() const { return static_cast<StagingKind>(staging.index()); }
  int threads() const { return block.threads(); }
  Team team() const { return cooperation.team; }
  bool operator==(const Schedule&) const = default;
};

/// Such as "ring steps=2 stages=3 reduce_threads=256 persistent blocks_per_sm=2". Defaults are left out.
std::string to_string(const Schedule& schedule);
Schedule parse_schedule(const std::string& text);

}  // namespace normrun::cuda
