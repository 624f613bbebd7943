// A kernel's time is the time to move its bytes, stretched by how it moves them, unless its instructions or its
// waits take longer. The constants were fitted to `normrun bench --sweep` on an H100 and an H200; only the order
// matters.
#include "cuda/schedule/cost_model.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "base/algorithms.hpp"
#include "cuda/schedule/candidates.hpp"
#include "cuda/schedule/launch_grid.hpp"

namespace normrun::cuda {
namespace {

// In a microsecond: for each GB/s of the memory's peak, for each block, and for each SM.
constexpr double bytes_moved = 870;
constexpr double bytes_a_block_asks_for = 37'000;
constexpr double instructions_issued = 220'000;

constexpr double launch_microseconds = 1.2;
constexpr double cooperative_launch_microseconds = 0.27;
constexpr double block_start_microseconds = 0.0012;
constexpr double memory_latency = 0.38;
constexpr double l1_and_shared_bytes = 256 << 10;

/// A cluster must lie within one of the GPU's groups of SMs, so large ones leave some idle.
std::int64_t legacy_capacity(const Schedule& schedule, const Target& target) {
  const std::int64_t capacity = capacity_of(schedule, target);
  if (schedule.team() != Team::cluster || schedule.cooperation.size <= 2) return capacity;
  return std::max<std::int64_t>(capacity * 15 / 16 / schedule.cooperation.size, 1) * schedule.cooperation.size;
}

double legacy_real(std::int64_t count) { return static_cast<double>(count); }

/// Limits that are nearly reached together also hinder each other.
double soft_maximum(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time * time * time;
  return std::cbrt(std::sqrt(sum));
}

class Estimate {
 public:
  Estimate(const Schedule& schedule, const Workload& workload, const Target& target, SymbolValues sizes)
      : schedule_(schedule),
        workload_(workload),
        target_(target),
        grid_(grid_for(schedule, workload, sizes, legacy_capacity(schedule, target))),
        vectors_(legacy_real(workload.sections.value(sizes)) * legacy_real(grid_.batches) * legacy_real(grid_.length) *
                 legacy_real(grid_.columns) / workload.nest.vector),
        resident_(legacy_real(std::min(legacy_capacity(schedule, target), grid_.blocks))),
        rounds_(legacy_real(workload.sections.value(sizes)) * legacy_real(grid_.slabs) * legacy_real(grid_.team_size) /
                resident_),
        held_(loop_.steps != 0 ? 1 : std::min(1.0, loop_.shared_steps / legacy_real(grid_.steps))) {}

  double microseconds() const {
    // A launch that overlaps the one before may put its blocks on few SMs.
    const double crowding = 1 + 0.078 * (schedule_.blocks_per_sm - 1);
    const double moving =
        traffic() * stretch() /
        std::min(bytes_moved * target_.gigabytes_per_second, bytes_a_block_asks_for * resident_ / crowding);
    const double computing = std::max(instructions(), staging_slots()) /
                                 (instructions_issued * std::min<double>(target_.sm_count, resident_)) +
                             pacing_microseconds();
    // A block that loads only when it starts asks nothing of memory while it computes.
    const double computing_alone = loop_.steps == 0 || schedule_.persistent         ? 0
                                   : (schedule_.kind() == StagingKind::interleaved) ? 0.85
                                                                                    : 0.71;
    const double waiting = std::ceil(rounds_) * (exposed_latencies() * memory_latency + merge_microseconds()) +
                           computing_alone * computing;
    const double starting = block_start_microseconds * legacy_real(grid_.blocks);
    const double overlapped = std::max(soft_maximum({moving, computing, waiting}), starting);
    // The last round may have work for only some of the blocks.
    const double idle_share = (std::ceil(rounds_) - rounds_) / rounds_;
    const double busy = launch_microseconds + overlapped * (1 + idle_share * (loop_.steps == 0 ? 0.32 : 0.011));
    // At the end, the rows of a block add up their sums a step at a time.
    if (workload_.batch_sum_words != 0)
      return busy + (schedule_.block.rows > 1 ? 0.071 * loop_.steps * schedule_.threads() / 32 : 0);
    return busy + (schedule_.team() == Team::grid ? cooperative_launch_microseconds : 0) + pauses(computing);
  }

 private:
  bool holds_parameters() const { return to_string(schedule_).find("holds") != std::string::npos; }
  /// A block stands still while it looks at the others' progress, and only a second block fills that time.
  double pacing_microseconds() const {
    if (!(rules_of(schedule_).pacer_bytes(schedule_) != 0)) return 0;
    return rounds_ * (0.029 + 0.094 / schedule_.blocks_per_sm + (schedule_.team() == Team::cluster ? 0.21 : 0));
  }

  /// Memory idles while teams that stay in step merge, and go over what they hold.
  double pauses(double computing) const {
    if (!workload_.reduces || (schedule_.team() != Team::grid && loop_.steps != 0)) return 0;
    const double share = grid_.stagger_bytes == 0 ? 0.73 : schedule_.team() == Team::grid ? 0.81 : 0.46;
    return share * (std::ceil(rounds_) * merge_microseconds() +
                    ((schedule_.kind() == StagingKind::resident) ? 0.16 : 0.34) * held_ * computing);
  }

  double traffic() const {
    double once = workload_.stored_bytes;
    double again = 0;
    for (const LoopInput& input : workload_.inputs) {
      if (!input.full) continue;
      const bool queued = storage_of(schedule_, input) == Storage::shared;
      once += input.bytes;
      again +=
          input.bytes * ((queued ? workload_.passes : input.reads) - 1) * (queued || loop_.steps != 0 ? 1 - held_ : 1);
    }
    // A queue that keeps the slab's end holds what L2 would.
    const double l2_share = (schedule_.kind() == StagingKind::resident) ? 0.37 : loop_.shared_steps == 0 ? 1.0 : 0;
    const double from_l2 = std::min(0.38 * again * vectors_, l2_share * target_.l2_bytes * std::ceil(rounds_));
    const double partials = 22.0 * workload_.batch_sum_words * legacy_real(grid_.length) * legacy_real(grid_.teams);
    return (once + again) * vectors_ - from_l2 + partials;
  }

  /// How much longer the bytes take than in a plain copy.
  double stretch() const {
    if ((schedule_.kind() == StagingKind::interleaved)) return interleaved_stretch();
    return (loop_.steps == 0 ? open_walk_stretch() : fixed_walk_stretch()) + parameter_stretch() + narrowness_stretch();
  }

  double open_walk_stretch() const {
    const int blocks = schedule_.blocks_per_sm;
    double factor = 1 + ((schedule_.kind() == StagingKind::resident) ? 0.077 : loop_.shared_steps == 0 ? 0.11 : 0);
    factor += (workload_.nest.has_columns() ? 0.051 * blocks : 0.13 / blocks) + 0.018 * loop_.unroll;
    // A lone block that ends with its slab requests nothing of the next one.
    if (!schedule_.persistent && blocks == 1 && rounds_ > 1) factor += 0.04;
    // Small copies need more threads and longer batches to keep as many bytes in flight.
    if (copies_through_l1(schedule_, workload_))
      factor += 0.3 / loop_.unroll + 61.0 / (schedule_.threads() * blocks) + 0.091 * (1 - held_) + 0.045 * blocks;
    return factor;
  }

  double fixed_walk_stretch() const {
    const int blocks = schedule_.blocks_per_sm;
    double factor = 1;
    if ((rules_of(schedule_).pacer_bytes(schedule_) != 0)) {
      factor += 0.0021 + 0.027 * loop_.shared_steps / loop_.steps + 0.00018 * schedule_.threads();
    } else if (schedule_.persistent) {
      // Multiprocessors get unequal shares of the bandwidth, and fixed shares of the work wait for the slowest.
      factor += 0.014 + 0.019 * blocks + 0.03 * loop_.shared_steps / loop_.steps +
                0.00096 * shared_step_bytes(schedule_, workload_) * loop_.shared_steps * blocks / 1024 +
                (loop_.shared_steps == 0 ? 0.49 : 0) + 0.000055 * schedule_.threads();
    } else {
      factor += 0.26 / blocks + (loop_.shared_steps != 0 ? 0.011 : 0) + 0.000055 * schedule_.threads();
    }
    // Each step of an odd row has its own ragged ends.
    if (workload_.has_odd_rows && workload_.reduces) factor += 0.17;
    // Each block of a map first spreads its columns' parameters.
    if (!workload_.reduces && workload_.nest.has_columns()) factor += 0.043 / (loop_.steps * loop_.steps);
    // Past four steps, what a thread keeps in registers starts to crowd out its work.
    factor +=
        std::max(loop_.steps - 4, 0) * (loop_.shared_steps == 0 || workload_.batch_sum_words != 0 ? 0.036 : 0.0047);
    if (schedule_.team() == Team::cluster) {
      const bool crowds_registers = loop_.shared_steps == 0 && holds_parameters();
      factor += 0.00025 * schedule_.cooperation.size +
                (crowds_registers ? 0.082 * legacy_real(std::ssize(workload_.inputs) - 1) : 0);
    }
    return factor;
  }

  /// Parameters come an element at a time here, so holding them pays only in a block that takes many rows.
  double interleaved_stretch() const {
    const double blocks = schedule_.blocks_per_sm;
    const double steps = loop_.steps;
    const double factor =
        schedule_.persistent
            ? 0.024 * blocks + 0.03 * loop_.shared_steps / steps + 0.00034 * schedule_.threads() + 0.011 * steps
            : 0.064 / blocks + 0.000071 * schedule_.threads() + 0.028 * steps + 0.0078 * schedule_.cooperation.size +
                  (holds_parameters() ? 0.058 : 0);
    return 1 + factor + parameter_stretch();
  }

  double parameter_stretch() const {
    double bytes = 0;
    for (const LoopInput& input : workload_.inputs) {
      if (!input.full && storage_of(schedule_, input) != Storage::kernel_registers)
        bytes += input.bytes * legacy_real(grid_.length) / workload_.nest.vector;
    }
    if (bytes == 0) return 0;
    const double l1_bytes =
        l1_and_shared_bytes - legacy_real(SharedLayout(schedule_, workload_).total + 1024) * schedule_.blocks_per_sm;
    const double from_l2 = bytes > l1_bytes ? 0.18 : 0;
    if ((schedule_.kind() == StagingKind::interleaved)) return 1.1 * from_l2 + (schedule_.persistent ? 0.17 : 0);
    return from_l2 + (holds_parameters() ? 0 : loop_.steps == 0 ? 0.13 : schedule_.persistent ? 0.11 : 0.051);
  }

  /// Memory likes long runs: of one block's accesses, and of those of all teams that work side by side.
  double narrowness_stretch() const {
    constexpr int line_bytes = 128;
    const double run = schedule_.block.column_threads * legacy_real(workload_.nest.vector);
    if (!workload_.nest.has_columns() || run >= legacy_real(grid_.columns)) return 0;
    const double run_bytes = schedule_.block.column_threads * legacy_real(vector_bytes);
    const double side_by_side = resident_ / legacy_real(grid_.team_size);
    const double joint_bytes = run * side_by_side >= legacy_real(grid_.columns) ? HUGE_VAL : run_bytes * side_by_side;
    const bool splits_lines = grid_.columns / workload_.nest.vector * vector_bytes % line_bytes != 0;
    return 880.0 / (run_bytes * run_bytes) + 6.3 / (joint_bytes * joint_bytes) +
           (splits_lines ? 59.0 / std::min(joint_bytes, 2 * run_bytes) : 0) +
           (schedule_.block.column_threads % 2 != 0 ? 14.0 / run_bytes : 0);
  }

  /// Single elements that an interleaved thread moves for each of its own: in shared memory, and of parameters.
  double staged_accesses() const {
    double accesses = legacy_real(divide_up(workload_.stored_bytes, vector_bytes));
    for (const LoopInput& input : workload_.inputs) accesses += input.full ? input.reads : 0;
    return accesses;
  }

  double gathered_accesses() const {
    return legacy_real(std::ranges::count_if(workload_.inputs, [&](const LoopInput& input) {
      return !input.full && storage_of(schedule_, input) != Storage::kernel_registers;
    }));
  }

  /// The most words that the short rows of one warp want from one bank of shared memory.
  int bank_conflicts() const {
    std::array<int, 32> words{};
    std::int64_t last = -1;
    for (int thread = 0; thread < 32; ++thread) {
      const std::int64_t element =
          thread / schedule_.block.reduce_threads * grid_.length + thread % schedule_.block.reduce_threads;
      const std::int64_t word = element * vector_bytes / workload_.nest.vector / 4;
      words.at(word % 32) += std::exchange(last, word) != word ? 1 : 0;
    }
    return std::ranges::max(words);
  }

  /// The time that shared memory takes over single elements, as a number of instructions.
  double staging_slots() const {
    if (!(schedule_.kind() == StagingKind::interleaved)) return 0;
    return rounds_ * resident_ * schedule_.threads() * rules_of(schedule_).elements_per_thread(schedule_, workload_) *
           staged_accesses() * (2.9 + 3.8 * bank_conflicts());
  }

  /// The estimate of registers runs low for long interleaved loops, whose parameters then spill.
  double spill_instructions() const {
    if (!(schedule_.kind() == StagingKind::interleaved) || !holds_parameters()) return 0;
    const double room = std::min(255, 65536 / (schedule_.threads() * schedule_.blocks_per_sm));
    return 9.0 * std::max(estimated_registers(schedule_, workload_) + 4.7 * loop_.steps - room, 0.0);
  }

  /// For one thread and slab, without the merges.
  double walk_instructions() const {
    if ((schedule_.kind() == StagingKind::interleaved)) {
      return rules_of(schedule_).elements_per_thread(schedule_, workload_) *
                 (0.33 * workload_.operations + 4.3 * staged_accesses() + 1.9 * gathered_accesses()) +
             21.0 * staged_accesses();
    }
    constexpr double for_each_access = 7.0;
    double step = workload_.operations * workload_.nest.vector + for_each_access;
    for (const LoopInput& input : workload_.inputs) {
      const double shifting = storage_of(schedule_, input) == Storage::shared ? 49.0 : 90.0;
      step += for_each_access + (input.pattern == AccessPattern::shifted ? shifting : 0);
    }
    // A batch shares its waits and the upkeep of the queue.
    if (workload_.nest.has_columns() && loop_.steps == 0) step += 42.0 / loop_.unroll;

    if (workload_.shifts_stores) step += 9.1;
    return legacy_real(round_up(grid_.steps, loop_.steps != 0 ? 1 : loop_.unroll)) * step;
  }

  double instructions() const {
    const double reductions = workload_.reductions * (schedule_.block.reduce_threads > 32 ? 1.3 : 1);
    const double slab = 35.0 + reductions * workload_.accumulator_bytes * (workload_.nest.has_columns() ? 31.0 : 7.0);
    const double warps_a_scheduler =
        std::min(legacy_real(schedule_.blocks_per_sm), std::ceil(resident_ / target_.sm_count)) * schedule_.threads() /
        128;
    // The busiest of the four schedulers sets the pace.
    const double imbalance = 1 + 1.4 * (std::ceil(warps_a_scheduler) / warps_a_scheduler - 1);
    return imbalance * rounds_ * resident_ * schedule_.threads() * (walk_instructions() + spill_instructions() + slab) *
           (1 + 0.98 / warps_a_scheduler);
  }

  /// Round trips to memory that a thread waits for in one slab.
  double exposed_latencies() const {
    if ((schedule_.kind() == StagingKind::interleaved)) return 1.3 + (holds_parameters() ? 0 : 0.22 * loop_.steps);
    if (loop_.steps != 0)
      return loop_.shared_steps > loop_.steps ? 1.0 + 0.56 * loop_.steps / loop_.shared_steps : 0.72;
    int waiting_passes = 0;
    for (const LoopInput& input : workload_.inputs) {
      if (storage_of(schedule_, input) == Storage::none) waiting_passes = std::max(waiting_passes, input.reads);
    }
    return 1 + 5.0 * waiting_passes * legacy_real(divide_up(grid_.steps, loop_.unroll));
  }

  double merge_microseconds() const {
    const double team_size = legacy_real(grid_.team_size);
    if (!workload_.nest.has_columns()) {
      return workload_.reductions * (schedule_.team() == Team::grid        ? 3.6
                                     : schedule_.team() == Team::cluster   ? 1.0 + 0.035 * team_size
                                     : schedule_.block.reduce_threads > 32 ? 0.26
                                                                           : 0.011);
    }
    const double width = schedule_.block.column_threads * workload_.nest.vector;
    const double within_block = 0.029 + 0.00064 * width + 0.0019 * schedule_.threads();
    if (schedule_.team() == Team::block) return workload_.reductions * within_block;
    if (schedule_.team() == Team::cluster)
      return workload_.reductions * (within_block + 0.27 + 0.0049 * width * team_size);
    const double columns_a_warp = std::ceil(width / (team_size * schedule_.threads() / 32));
    return workload_.reductions *
           (within_block + 0.016 * width + (team_size <= 10 ? 0.013 + 0.0016 * team_size : 1.4 + 1.4 * columns_a_warp));
  }

  const Schedule& schedule_;
  const LoopShape loop_ = schedule_.loop();
  const Workload& workload_;
  const Target& target_;
  const LaunchGrid grid_;
  const double vectors_;
  /// Blocks at work together, and the slabs that each takes in turn.
  const double resident_;
  const double rounds_;
  /// The share of a slab that stays on the chip.
  const double held_;
};

}  // namespace

double expected_microseconds(const Schedule& schedule, const Workload& workload, const Target& target,
                             SymbolValues sizes) {
  return Estimate(schedule, workload, target, sizes).microseconds();
}

std::vector<Schedule> rank_schedules(const Workload& workload, const Target& target, SymbolValues sizes) {
  // A row's bits may not depend on how many rows there are, so neither may the choice. It is made for a large batch,
  // with some weight on a single row.
  const bool is_invariant = workload.batch_invariant && workload.batch_sum_words == 0;
  Workload many = workload;
  if (is_invariant) {
    if (!workload.columns.is_static()) many.columns = 4096;
    many.batches = divide_up(std::int64_t{1} << 26, workload.length.factor() * many.columns.factor());
  }
  Workload one = many;
  one.batches = 1;
  auto ranked = map_to_vector(candidate_schedules(workload, target), [&](const Schedule& schedule) {
    return std::pair(expected_microseconds(schedule, many, target, sizes) +
                         (is_invariant ? 2 * expected_microseconds(schedule, one, target, sizes) : 0),
                     schedule);
  });
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Schedule>::first);
  return map_to_vector(ranked, [](const auto& entry) { return entry.second; });
}

}  // namespace normrun::cuda
