// A kernel's time is the time to move its bytes, stretched by how it moves them, unless its instructions or its
// waits take longer. The constants were fitted to `normrun bench --sweep` on an H200; only the order matters.
#include "cuda/cost_model.hpp"

#include <cmath>

#include "base/algorithms.hpp"
#include "cuda/candidates.hpp"

namespace normrun::cuda {
namespace {

// For each multiprocessor, in a microsecond.
constexpr double bytes_moved = 22'500;
constexpr double instructions_issued = 220'000;

constexpr double launch_microseconds = 1;
constexpr double cooperative_launch_microseconds = 1;
constexpr double memory_latency = 0.7;
constexpr double l1_and_shared_bytes = 256 << 10;

double real(std::int64_t count) { return static_cast<double>(count); }

class Estimate {
 public:
  Estimate(const Tiling& tiling, const Workload& load, const Target& target, SymbolValues sizes)
      : tiling_(tiling),
        load_(load),
        target_(target),
        grid_(grid_for(tiling, load, sizes, capacity_of(tiling, target))),
        vectors_(real(load.sections.value(sizes)) * real(grid_.batches) * real(grid_.length) * real(grid_.columns) /
                 load.frame.vector),
        resident_(real(std::min(capacity_of(tiling, target), grid_.blocks))),
        rounds_(real(load.sections.value(sizes)) * real(grid_.slabs) * real(grid_.team_size) / resident_),
        held_(tiling.steps != 0 ? 1 : std::min(1.0, tiling.ring_steps / real(grid_.steps))) {}

  double microseconds() const {
    const double moving =
        traffic() * stretch() / (bytes_moved * std::min<double>(target_.multiprocessors, 1.3 * resident_));
    const double computing =
        instructions() / (instructions_issued * std::min<double>(target_.multiprocessors, resident_));
    const double waiting = std::ceil(rounds_) * (exposed_latencies() * memory_latency + merge_microseconds());
    const double overlapped = std::pow(std::pow(moving, 6) + std::pow(computing, 6) + std::pow(waiting, 6), 1.0 / 6);
    // At the end, the rows of a block add up their sums a step at a time.
    if (load_.batch_sum_words != 0)
      return launch_microseconds + overlapped +
             (tiling_.groups > 1 ? 0.03 * tiling_.steps * tiling_.threads() / 32 : 0);
    if (tiling_.team != Team::grid && !load_.frame.has_columns()) return launch_microseconds + overlapped;
    // Such teams stay in step, so memory idles while they go over what they hold, and while they merge.
    const double pauses = load_.reduces ? std::ceil(rounds_) * merge_microseconds() + 0.5 * held_ * computing : 0;
    return launch_microseconds + (tiling_.team == Team::grid ? cooperative_launch_microseconds : 0) + overlapped +
           pauses;
  }

 private:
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
    const bool l2_adds = tiling_.ring_steps == 0 || tiling_.queue_steps != 0;
    const double from_l2 = l2_adds ? std::min(0.7 * again * vectors_, 0.3 * target_.l2_bytes * std::ceil(rounds_)) : 0;
    const double partials = 4.0 * load_.batch_sum_words * real(grid_.length) * real(grid_.teams);
    return (once + again) * vectors_ - from_l2 + partials;
  }

  /// How much longer the bytes take than in a plain copy.
  double stretch() const {
    const int blocks = tiling_.blocks_per_multiprocessor;
    double factor = 1;
    if (tiling_.steps == 0) {
      factor += 0.04;
    } else if (tiling_.loops) {
      // Multiprocessors get unequal shares of the bandwidth, and fixed shares of the work wait for the slowest.
      factor += 0.06 + 0.012 * tiling_.ring_steps / tiling_.steps + (tiling_.ring_steps == 0 ? 0.05 : 0) +
                0.00005 * tiling_.threads();
    } else {
      factor +=
          0.04 / blocks + 0.004 * tiling_.steps + (tiling_.ring_steps != 0 ? 0.004 : 0) + 0.00002 * tiling_.threads();
    }
    // Past four steps, what a thread keeps in registers starts to crowd out its work.
    factor += std::max(tiling_.steps - 4, 0) * (tiling_.ring_steps == 0 || load_.batch_sum_words != 0 ? 0.03 : 0.002);
    if (tiling_.team == Team::cluster)
      factor += 0.004 + 0.002 * tiling_.team_size + 6.0 / real(tiling_.threads() * grid_.steps);
    return factor + parameter_stretch() + narrowness_stretch();
  }

  double parameter_stretch() const {
    double bytes = 0;
    for (const WalkedInput& input : load_.inputs) {
      if (!input.full && keep_of(tiling_, input) != Keep::kernel)
        bytes += input.bytes * real(grid_.length) / load_.frame.vector;
    }
    if (bytes == 0) return 0;
    const double l1_bytes =
        l1_and_shared_bytes - real(SharedLayout(tiling_, load_).total + 1024) * tiling_.blocks_per_multiprocessor;
    const double from_l2 = bytes > 4 * l1_bytes ? 0.08 : bytes > l1_bytes ? 0.02 : 0;
    return from_l2 + (tiling_.holds_parameters ? 0 : tiling_.loops ? 0.1 : 0.01);
  }

  /// Memory likes long runs: of one block's accesses, and of those of all teams that work side by side.
  double narrowness_stretch() const {
    const double run = tiling_.lanes * real(load_.frame.vector);
    if (!load_.frame.has_columns() || run >= real(grid_.columns)) return 0;
    const double run_bytes = tiling_.lanes * real(vector_bytes);
    const double joint_bytes =
        run * real(grid_.teams) >= real(grid_.columns) ? HUGE_VAL : run_bytes * real(grid_.teams);
    return 4 / run_bytes + 300 / (run_bytes * run_bytes) + 4 / joint_bytes +
           (tiling_.lanes % 2 != 0 ? 16 / run_bytes : 0);
  }

  double instructions() const {
    constexpr int for_each_access = 6;
    constexpr int for_each_shift = 30;
    double step = load_.operations * load_.frame.vector + for_each_access;
    for (const WalkedInput& input : load_.inputs) {
      step += for_each_access * (keep_of(tiling_, input) == Keep::ring ? 2 : 1) +
              (input.pattern == Pattern::shifted ? for_each_shift : 0);
    }
    const double merges = (load_.reduces ? std::max(load_.passes - 1, 1) : 0) * (tiling_.walkers > 32 ? 1.6 : 1);
    const double slab = 30 + merges * 6 * load_.bundle_bytes * (load_.frame.has_columns() ? 4 : 1);
    const double warps_a_scheduler =
        std::min(real(tiling_.blocks_per_multiprocessor), std::ceil(resident_ / target_.multiprocessors)) *
        tiling_.threads() / 128;
    return rounds_ * resident_ * tiling_.threads() *
           (real(round_up(grid_.steps, tiling_.steps != 0 ? 1 : tiling_.batch)) * step + slab) *
           (1 + 0.5 / warps_a_scheduler);
  }

  /// Round trips to memory that a thread waits for in one slab.
  double exposed_latencies() const {
    if (tiling_.steps != 0) return tiling_.ring_steps > tiling_.steps ? 0.4 : 1;
    int waiting_passes = 0;
    for (const WalkedInput& input : load_.inputs) {
      if (keep_of(tiling_, input) == Keep::nowhere) waiting_passes = std::max(waiting_passes, input.reads);
    }
    return 1 + 1.5 * waiting_passes * real(divide_up(grid_.steps, tiling_.batch));
  }

  double merge_microseconds() const {
    if (!load_.reduces) return 0;
    const int merges = std::max(load_.passes - 1, 1);
    const double team_size = real(grid_.team_size);
    if (!load_.frame.has_columns()) {
      return merges * (tiling_.team == Team::grid      ? 2
                       : tiling_.team == Team::cluster ? 0.5
                       : tiling_.walkers > 32          ? 0.2
                                                       : 0.1);
    }
    const double width = tiling_.lanes * load_.frame.vector;
    const double within_block = 0.4 + width / 512 + tiling_.threads() / 2048.0;
    if (tiling_.team != Team::grid)
      return merges * (within_block + (tiling_.team == Team::cluster ? 1 + 0.15 * team_size : 0));
    const double columns_a_warp = std::ceil(width / (team_size * tiling_.threads() / 32));
    return merges *
           (within_block + width / 256 + (team_size <= 10 ? 0.6 + 0.08 * team_size : 1 + 0.7 * columns_a_warp));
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
                         (is_invariant ? expected_microseconds(tiling, one, target, sizes) : 0),
                     tiling);
  });
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Tiling>::first);
  return map_to_vector(ranked, [](const auto& entry) { return entry.second; });
}

}  // namespace normrun::cuda
