// A kernel's time is the time to move its bytes, stretched by how it moves them, unless its instructions or its
// waits take longer. The constants were fitted to `normrun bench --sweep` on an H100 and an H200; only the order
// matters.
#include "cuda/schedule/cost_model.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "base/algorithms.hpp"
#include "cuda/schedule/candidates.hpp"

namespace normrun::cuda {
namespace {

// In a microsecond: for each GB/s of the memory's peak, for each block, and for each multiprocessor.
constexpr double bytes_moved = 870;
constexpr double bytes_a_block_asks_for = 37'000;
constexpr double instructions_issued = 220'000;

constexpr double launch_microseconds = 1.2;
constexpr double cooperative_launch_microseconds = 0.27;
constexpr double block_start_microseconds = 0.0012;
constexpr double memory_latency = 0.38;
constexpr double l1_and_shared_bytes = 256 << 10;

/// A cluster must lie within one of the card's groups of multiprocessors, so large ones leave some idle.
std::int64_t usable_capacity(const Tiling& tiling, const Target& target) {
  const std::int64_t capacity = capacity_of(tiling, target);
  if (tiling.team != Team::cluster || tiling.team_size <= 2) return capacity;
  return std::max<std::int64_t>(capacity * 15 / 16 / tiling.team_size, 1) * tiling.team_size;
}

double real(std::int64_t count) { return static_cast<double>(count); }

/// Limits that are nearly reached together also hinder each other.
double soft_maximum(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time * time * time;
  return std::cbrt(std::sqrt(sum));
}

class Estimate {
 public:
  Estimate(const Tiling& tiling, const Workload& load, const Target& target, SymbolValues sizes)
      : tiling_(tiling),
        load_(load),
        target_(target),
        grid_(grid_for(tiling, load, sizes, usable_capacity(tiling, target))),
        vectors_(real(load.sections.value(sizes)) * real(grid_.batches) * real(grid_.length) * real(grid_.columns) /
                 load.nest.vector),
        resident_(real(std::min(usable_capacity(tiling, target), grid_.blocks))),
        rounds_(real(load.sections.value(sizes)) * real(grid_.slabs) * real(grid_.team_size) / resident_),
        held_(tiling.steps != 0 ? 1 : std::min(1.0, tiling.ring_steps / real(grid_.steps))) {}

  double microseconds() const {
    // A launch that overlaps the one before may put its blocks on few multiprocessors.
    const double crowding = 1 + 0.078 * (tiling_.blocks_per_sm - 1);
    const double moving =
        traffic() * stretch() /
        std::min(bytes_moved * target_.gigabytes_per_second, bytes_a_block_asks_for * resident_ / crowding);
    const double computing = std::max(instructions(), staging_slots()) /
                                 (instructions_issued * std::min<double>(target_.sm_count, resident_)) +
                             pacing_microseconds();
    // A block that loads only when it starts asks nothing of memory while it computes.
    const double computing_alone = tiling_.steps == 0 || tiling_.loops ? 0 : tiling_.interleaved ? 0.85 : 0.71;
    const double waiting = std::ceil(rounds_) * (exposed_latencies() * memory_latency + merge_microseconds()) +
                           computing_alone * computing;
    const double starting = block_start_microseconds * real(grid_.blocks);
    const double overlapped = std::max(soft_maximum({moving, computing, waiting}), starting);
    // The last round may have work for only some of the blocks.
    const double idle_share = (std::ceil(rounds_) - rounds_) / rounds_;
    const double busy = launch_microseconds + overlapped * (1 + idle_share * (tiling_.steps == 0 ? 0.32 : 0.011));
    // At the end, the rows of a block add up their sums a step at a time.
    if (load_.batch_sum_words != 0)
      return busy + (tiling_.groups > 1 ? 0.071 * tiling_.steps * tiling_.threads() / 32 : 0);
    return busy + (tiling_.team == Team::grid ? cooperative_launch_microseconds : 0) + pauses(computing);
  }

 private:
  /// A block stands still while it looks at the others' progress, and only a second block fills that time.
  double pacing_microseconds() const {
    if (!tiling_.keeps_step) return 0;
    return rounds_ * (0.029 + 0.094 / tiling_.blocks_per_sm + (tiling_.team == Team::cluster ? 0.21 : 0));
  }

  /// Memory idles while teams that stay in step merge, and go over what they hold.
  double pauses(double computing) const {
    if (!load_.reduces || (tiling_.team != Team::grid && tiling_.steps != 0)) return 0;
    const double share = grid_.stagger_bytes == 0 ? 0.73 : tiling_.team == Team::grid ? 0.81 : 0.46;
    return share *
           (std::ceil(rounds_) * merge_microseconds() + (tiling_.queue_steps != 0 ? 0.16 : 0.34) * held_ * computing);
  }

  double traffic() const {
    double once = load_.stored_bytes;
    double again = 0;
    for (const WalkedInput& input : load_.inputs) {
      if (!input.full) continue;
      const bool queued = keep_of(tiling_, input) == Keep::ring;
      once += input.bytes;
      again +=
          input.bytes * ((queued ? load_.passes : input.reads) - 1) * (queued || tiling_.steps != 0 ? 1 - held_ : 1);
    }
    // A queue that keeps the slab's end holds what L2 would.
    const double l2_share = tiling_.queue_steps != 0 ? 0.37 : tiling_.ring_steps == 0 ? 1.0 : 0;
    const double from_l2 = std::min(0.38 * again * vectors_, l2_share * target_.l2_bytes * std::ceil(rounds_));
    const double partials = 22.0 * load_.batch_sum_words * real(grid_.length) * real(grid_.teams);
    return (once + again) * vectors_ - from_l2 + partials;
  }

  /// How much longer the bytes take than in a plain copy.
  double stretch() const {
    if (tiling_.interleaved) return interleaved_stretch();
    return (tiling_.steps == 0 ? open_walk_stretch() : fixed_walk_stretch()) + parameter_stretch() +
           narrowness_stretch();
  }

  double open_walk_stretch() const {
    const int blocks = tiling_.blocks_per_sm;
    double factor = 1 + (tiling_.queue_steps != 0 ? 0.077 : tiling_.ring_steps == 0 ? 0.11 : 0);
    factor += (load_.nest.has_columns() ? 0.051 * blocks : 0.13 / blocks) + 0.018 * tiling_.batch;
    // A lone block that ends with its slab requests nothing of the next one.
    if (!tiling_.loops && blocks == 1 && rounds_ > 1) factor += 0.04;
    // Small copies need more threads and longer batches to keep as many bytes in flight.
    if (copies_through_l1(tiling_, load_))
      factor += 0.3 / tiling_.batch + 61.0 / (tiling_.threads() * blocks) + 0.091 * (1 - held_) + 0.045 * blocks;
    return factor;
  }

  double fixed_walk_stretch() const {
    const int blocks = tiling_.blocks_per_sm;
    double factor = 1;
    if (tiling_.keeps_step) {
      factor += 0.0021 + 0.027 * tiling_.ring_steps / tiling_.steps + 0.00018 * tiling_.threads();
    } else if (tiling_.loops) {
      // Multiprocessors get unequal shares of the bandwidth, and fixed shares of the work wait for the slowest.
      factor += 0.014 + 0.019 * blocks + 0.03 * tiling_.ring_steps / tiling_.steps +
                0.00096 * ring_step_bytes(tiling_, load_) * tiling_.ring_steps * blocks / 1024 +
                (tiling_.ring_steps == 0 ? 0.49 : 0) + 0.000055 * tiling_.threads();
    } else {
      factor += 0.26 / blocks + (tiling_.ring_steps != 0 ? 0.011 : 0) + 0.000055 * tiling_.threads();
    }
    // Each step of an odd row has its own ragged ends.
    if (load_.has_odd_rows && load_.reduces) factor += 0.17;
    // Each block of a map first spreads its columns' parameters.
    if (!load_.reduces && load_.nest.has_columns()) factor += 0.043 / (tiling_.steps * tiling_.steps);
    // Past four steps, what a thread keeps in registers starts to crowd out its work.
    factor += std::max(tiling_.steps - 4, 0) * (tiling_.ring_steps == 0 || load_.batch_sum_words != 0 ? 0.036 : 0.0047);
    if (tiling_.team == Team::cluster) {
      const bool crowds_registers = tiling_.ring_steps == 0 && tiling_.holds_parameters;
      factor += 0.00025 * tiling_.team_size + (crowds_registers ? 0.082 * real(std::ssize(load_.inputs) - 1) : 0);
    }
    return factor;
  }

  /// Parameters come an element at a time here, so holding them pays only in a block that takes many rows.
  double interleaved_stretch() const {
    const double blocks = tiling_.blocks_per_sm;
    const double steps = tiling_.steps;
    const double factor =
        tiling_.loops ? 0.024 * blocks + 0.03 * tiling_.ring_steps / steps + 0.00034 * tiling_.threads() + 0.011 * steps
                      : 0.064 / blocks + 0.000071 * tiling_.threads() + 0.028 * steps + 0.0078 * tiling_.team_size +
                            (tiling_.holds_parameters ? 0.058 : 0);
    return 1 + factor + parameter_stretch();
  }

  double parameter_stretch() const {
    double bytes = 0;
    for (const WalkedInput& input : load_.inputs) {
      if (!input.full && keep_of(tiling_, input) != Keep::kernel)
        bytes += input.bytes * real(grid_.length) / load_.nest.vector;
    }
    if (bytes == 0) return 0;
    const double l1_bytes =
        l1_and_shared_bytes - real(SharedLayout(tiling_, load_).total + 1024) * tiling_.blocks_per_sm;
    const double from_l2 = bytes > l1_bytes ? 0.18 : 0;
    if (tiling_.interleaved) return 1.1 * from_l2 + (tiling_.loops ? 0.17 : 0);
    return from_l2 + (tiling_.holds_parameters ? 0 : tiling_.steps == 0 ? 0.13 : tiling_.loops ? 0.11 : 0.051);
  }

  /// Memory likes long runs: of one block's accesses, and of those of all teams that work side by side.
  double narrowness_stretch() const {
    constexpr int line_bytes = 128;
    const double run = tiling_.lanes * real(load_.nest.vector);
    if (!load_.nest.has_columns() || run >= real(grid_.columns)) return 0;
    const double run_bytes = tiling_.lanes * real(vector_bytes);
    const double side_by_side = resident_ / real(grid_.team_size);
    const double joint_bytes = run * side_by_side >= real(grid_.columns) ? HUGE_VAL : run_bytes * side_by_side;
    const bool splits_lines = grid_.columns / load_.nest.vector * vector_bytes % line_bytes != 0;
    return 880.0 / (run_bytes * run_bytes) + 6.3 / (joint_bytes * joint_bytes) +
           (splits_lines ? 59.0 / std::min(joint_bytes, 2 * run_bytes) : 0) +
           (tiling_.lanes % 2 != 0 ? 14.0 / run_bytes : 0);
  }

  /// Single elements that an interleaved thread moves for each of its own: in shared memory, and of parameters.
  double staged_accesses() const {
    double accesses = real(divide_up(load_.stored_bytes, vector_bytes));
    for (const WalkedInput& input : load_.inputs) accesses += input.full ? input.reads : 0;
    return accesses;
  }

  double gathered_accesses() const {
    return real(std::ranges::count_if(load_.inputs, [&](const WalkedInput& input) {
      return !input.full && keep_of(tiling_, input) != Keep::kernel;
    }));
  }

  /// The most words that the short rows of one warp want from one bank of shared memory.
  int bank_conflicts() const {
    std::array<int, 32> words{};
    std::int64_t last = -1;
    for (int thread = 0; thread < 32; ++thread) {
      const std::int64_t element = thread / tiling_.walkers * grid_.length + thread % tiling_.walkers;
      const std::int64_t word = element * vector_bytes / load_.nest.vector / 4;
      words.at(word % 32) += std::exchange(last, word) != word ? 1 : 0;
    }
    return std::ranges::max(words);
  }

  /// The time that shared memory takes over single elements, as a number of instructions.
  double staging_slots() const {
    if (!tiling_.interleaved) return 0;
    return rounds_ * resident_ * tiling_.threads() * share_of(tiling_, load_) * staged_accesses() *
           (2.9 + 3.8 * bank_conflicts());
  }

  /// The estimate of registers runs low for long interleaved walks, whose parameters then spill.
  double spill_instructions() const {
    if (!tiling_.interleaved || !tiling_.holds_parameters) return 0;
    const double room = std::min(255, 65536 / (tiling_.threads() * tiling_.blocks_per_sm));
    return 9.0 * std::max(estimated_registers(tiling_, load_) + 4.7 * tiling_.steps - room, 0.0);
  }

  /// For one thread and slab, without the merges.
  double walk_instructions() const {
    if (tiling_.interleaved) {
      return share_of(tiling_, load_) *
                 (0.33 * load_.operations + 4.3 * staged_accesses() + 1.9 * gathered_accesses()) +
             21.0 * staged_accesses();
    }
    constexpr double for_each_access = 7.0;
    double step = load_.operations * load_.nest.vector + for_each_access;
    for (const WalkedInput& input : load_.inputs) {
      const double shifting = keep_of(tiling_, input) == Keep::ring ? 49.0 : 90.0;
      step += for_each_access + (input.pattern == AccessPattern::shifted ? shifting : 0);
    }
    // A batch shares its waits and the upkeep of the queue.
    if (load_.nest.has_columns() && tiling_.steps == 0) step += 42.0 / tiling_.batch;

    if (load_.shifts_stores) step += 9.1;
    return real(round_up(grid_.steps, tiling_.steps != 0 ? 1 : tiling_.batch)) * step;
  }

  double instructions() const {
    const double merges = load_.merges * (tiling_.walkers > 32 ? 1.3 : 1);
    const double slab = 35.0 + merges * load_.bundle_bytes * (load_.nest.has_columns() ? 31.0 : 7.0);
    const double warps_a_scheduler =
        std::min(real(tiling_.blocks_per_sm), std::ceil(resident_ / target_.sm_count)) * tiling_.threads() / 128;
    // The busiest of the four schedulers sets the pace.
    const double imbalance = 1 + 1.4 * (std::ceil(warps_a_scheduler) / warps_a_scheduler - 1);
    return imbalance * rounds_ * resident_ * tiling_.threads() * (walk_instructions() + spill_instructions() + slab) *
           (1 + 0.98 / warps_a_scheduler);
  }

  /// Round trips to memory that a thread waits for in one slab.
  double exposed_latencies() const {
    if (tiling_.interleaved) return 1.3 + (tiling_.holds_parameters ? 0 : 0.22 * tiling_.steps);
    if (tiling_.steps != 0)
      return tiling_.ring_steps > tiling_.steps ? 1.0 + 0.56 * tiling_.steps / tiling_.ring_steps : 0.72;
    int waiting_passes = 0;
    for (const WalkedInput& input : load_.inputs) {
      if (keep_of(tiling_, input) == Keep::nowhere) waiting_passes = std::max(waiting_passes, input.reads);
    }
    return 1 + 5.0 * waiting_passes * real(divide_up(grid_.steps, tiling_.batch));
  }

  double merge_microseconds() const {
    const double team_size = real(grid_.team_size);
    if (!load_.nest.has_columns()) {
      return load_.merges * (tiling_.team == Team::grid      ? 3.6
                             : tiling_.team == Team::cluster ? 1.0 + 0.035 * team_size
                             : tiling_.walkers > 32          ? 0.26
                                                             : 0.011);
    }
    const double width = tiling_.lanes * load_.nest.vector;
    const double within_block = 0.029 + 0.00064 * width + 0.0019 * tiling_.threads();
    if (tiling_.team == Team::single) return load_.merges * within_block;
    if (tiling_.team == Team::cluster) return load_.merges * (within_block + 0.27 + 0.0049 * width * team_size);
    const double columns_a_warp = std::ceil(width / (team_size * tiling_.threads() / 32));
    return load_.merges *
           (within_block + 0.016 * width + (team_size <= 10 ? 0.013 + 0.0016 * team_size : 1.4 + 1.4 * columns_a_warp));
  }

  const Tiling& tiling_;
  const Workload& load_;
  const Target& target_;
  const Grid grid_;
  const double vectors_;
  /// Blocks at work together, and the slabs that each takes in turn.
  const double resident_;
  const double rounds_;
  /// The share of a slab that stays on the chip.
  const double held_;
};

}  // namespace

double expected_microseconds(const Tiling& tiling, const Workload& load, const Target& target, SymbolValues sizes) {
  return Estimate(tiling, load, target, sizes).microseconds();
}

std::vector<Tiling> rank_tilings(const Workload& load, const Target& target, SymbolValues sizes) {
  // A row's bits may not depend on how many rows there are, so neither may the choice. It is made for a large batch,
  // with some weight on a single row.
  const bool is_invariant = load.batch_invariant && load.batch_sum_words == 0;
  Workload many = load;
  if (is_invariant) {
    if (!load.columns.is_static()) many.columns = 4096;
    many.batches = divide_up(std::int64_t{1} << 26, load.length.factor() * many.columns.factor());
  }
  Workload one = many;
  one.batches = 1;
  auto ranked = map_to_vector(candidate_tilings(load, target), [&](const Tiling& tiling) {
    return std::pair(expected_microseconds(tiling, many, target, sizes) +
                         (is_invariant ? 2 * expected_microseconds(tiling, one, target, sizes) : 0),
                     tiling);
  });
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Tiling>::first);
  return map_to_vector(ranked, [](const auto& entry) { return entry.second; });
}

}  // namespace normrun::cuda
