#include "cuda/schedule/candidates.hpp"

#include <array>
#include <bit>
#include <numeric>

#include "base/algorithms.hpp"

namespace normrun::cuda {
namespace {

constexpr int registers_per_sm = 65536;
constexpr int most_threads = 1024;

/// Collects tilings, setting each one's residency and dropping those that do not fit.
class Candidates {
 public:
  Candidates(const Workload& load, const Target& target) : load_(load), target_(target) {}

  std::vector<Tiling> list() && {
    if (!load_.reduces) {
      add_maps();
    } else if (load_.nest.has_columns()) {
      add_columns();
    } else {
      if (load_.length.is_static()) add_fixed_rows();
      const bool is_long = !load_.length.is_static() || load_.length.factor() > 2048 * load_.nest.vector;
      if (!sums_over_batch() && (is_long || fitting_.empty())) add_open_rows();
    }
    std::vector<Tiling> tilings = std::move(fitting_.empty() ? spilling_ : fitting_);
    std::ranges::sort(tilings);
    tilings.erase(std::unique(tilings.begin(), tilings.end()), tilings.end());
    return tilings;
  }

 private:
  bool sums_over_batch() const { return load_.batch_sum_words != 0; }

  int blocks_by_registers(const Tiling& tiling) const {
    const auto registers = static_cast<int>(round_up(estimated_registers(tiling, load_), 8));
    // Each of the four schedulers has a quarter of the registers, and holds whole warps.
    const int warps = registers_per_sm / 4 / (32 * registers) * 4;
    return registers > 255 ? 0 : warps / (tiling.threads() / 32);
  }

  /// A long expression is not unrolled: the time to compile it grows faster than its length. Rows that sum over the
  /// batch have no other form.
  bool is_too_long(const Tiling& tiling) const {
    constexpr int most_instructions = 4096;
    const int copies = std::max(tiling.steps, tiling.batch);
    return copies > 1 && !sums_over_batch() && load_.operations * load_.nest.vector * copies > most_instructions;
  }

  /// With `blocks` 0, as many as fit. Returns whether it fits.
  bool add(Tiling tiling, int blocks = 0) {
    const int shared = SharedLayout(tiling, load_).total;
    int room = std::min(16, target_.threads_per_sm / tiling.threads());
    while (room > 0 && shared > target_.shared_bytes_for(room)) --room;
    if (tiling.threads() > most_threads || room < std::max(blocks, 1)) return false;
    const int resident = std::min(room, blocks_by_registers(tiling));
    const bool fits = resident >= std::max(blocks, 1);
    tiling.blocks_per_sm = !fits ? 1 : blocks != 0 ? blocks : resident;
    if (tiling.team == Team::grid && (load_.sections != 1 || capacity_of(tiling, target_) < tiling.team_size))
      return false;
    if (is_too_long(tiling)) return false;
    (fits ? fitting_ : spilling_).push_back(tiling);
    return fits;
  }

  /// Threads side by side in a row: a power of two up to a warp, then whole warps.
  int walkers_for(std::int64_t vectors) const {
    const std::int64_t least = std::max<std::int64_t>(vectors, load_.nest.segment / load_.nest.vector);
    return static_cast<int>(least <= 32 ? std::bit_ceil<std::uint64_t>(least)
                                        : std::min<std::int64_t>(round_up(least, 32), 2 * most_threads));
  }

  /// Slab widths in vectors. A slab holds whole folds, and all columns if there is an outer fold.
  std::vector<int> lane_counts() const {
    const LoopNest& nest = load_.nest;
    const std::int64_t all = divide_up(load_.columns.nominal(), nest.vector);
    const int unit = nest.outer_fold > 1 ? static_cast<int>(all) : std::lcm(nest.inner_fold, nest.vector) / nest.vector;
    std::vector<int> counts;
    for (int lanes = unit; lanes <= 64 || lanes == unit; lanes *= 2) {
      // Of the widths that need as many slabs, the narrowest idles the fewest lanes.
      const auto even = static_cast<int>(round_up(divide_up(all, divide_up(all, lanes)), unit));
      if (lanes >= 2 || all == 1) append_once(counts, all <= lanes ? even : lanes);
      if (all <= lanes) break;
      if (2 * lanes > 64 && all <= 128 && all * nest.vector <= max_slab_columns)
        counts.push_back(static_cast<int>(all));
    }
    return counts;
  }

  /// Each column needs a thread, and so each slab at least a vector's worth of walkers.
  Tiling column_block(int lanes, int threads) const {
    return {.walkers = std::max(threads / lanes, load_.nest.vector), .lanes = lanes};
  }

  void add_maps() {
    const std::int64_t vectors = divide_up(load_.length.nominal(), load_.pace());
    for (const int steps : {1, 2, 4, 8}) {
      for (const int threads : {128, 256, 512}) {
        std::vector<Tiling> blocks{{.walkers = threads}};
        if (load_.nest.has_columns()) {
          blocks = map_to_vector(lane_counts(), [&](int lanes) { return column_block(lanes, threads); });
        } else if (load_.length.is_static()) {
          const std::int64_t pieces = divide_up(vectors, std::int64_t{steps} * threads);
          blocks[0].walkers = walkers_for(divide_up(vectors, steps * pieces));
          blocks[0].groups = threads / blocks[0].walkers;
        }
        for (Tiling tiling : blocks) {
          tiling.steps = tiling.batch = steps;
          tiling.team = Team::split;
          tiling.team_size = 0;
          tiling.holds_parameters = true;
          add(tiling);
        }
      }
    }
  }

  /// Rows whose steps are counted when compiling, so that registers can hold them.
  void add_fixed_rows() {
    const int largest_team = sums_over_batch() ? 128 : target_.largest_cluster();
    for (int team_size = 1; team_size <= largest_team; team_size *= 2) {
      for (const int steps : {1, 2, 3, 4, 5, 6, 7, 8, 12, 16}) add_fixed_rows(team_size, steps);
    }
  }

  void add_fixed_rows(int team_size, int steps) {
    const std::int64_t vectors = divide_up(load_.length.factor(), load_.nest.vector);
    const int walkers = walkers_for(divide_up(vectors, std::int64_t{steps} * team_size));
    const bool wastes_a_step = std::int64_t{walkers} * team_size * (steps - 1) >= vectors;
    const bool is_thin = team_size > 1 && (walkers < 128 || walkers * steps < 512);
    if (wastes_a_step || is_thin || (steps > 8 && walkers < 256)) return;

    const Team team = team_size == 1                           ? Team::single
                      : team_size <= target_.largest_cluster() ? Team::cluster
                                                               : Team::grid;
    for (int threads = 128; threads <= (sums_over_batch() ? 512 : 256); threads *= 2) {
      const int groups = team_size == 1 && walkers <= 128 ? threads / walkers : 1;
      for (const int depth : sums_over_batch() ? std::array{0, 2, 3} : std::array{0, 1, 2}) {
        const bool interleaved = load_.has_odd_rows && depth != 0;
        // Few threads to a row make short accesses, unless a warp moves its rows as one piece.
        if (interleaved ? walkers < 32 && !load_.has_dense_rows : walkers < 8 && steps > 1 && vectors >= 4) continue;
        add_fixed_row_forms({.groups = groups,
                             .walkers = walkers,
                             .steps = steps,
                             .team = team,
                             .team_size = team_size,
                             .interleaved = interleaved},
                            depth);
      }
    }
  }

  /// `depth` counts the rows in the ring.
  void add_fixed_row_forms(Tiling tiling, int depth) {
    tiling.loops = depth > 1 || sums_over_batch();
    tiling.ring_steps = depth * tiling.steps;
    tiling.prefetches_all = depth != 0;
    tiling.batch = tiling.interleaved ? 1 : std::min(tiling.steps, depth > 1 ? 2 : 4);
    if (depth != 0 && ring_step_bytes(tiling, load_) == 0) return;
    if (depth == 1 && tiling.steps < (tiling.interleaved ? 2 : 4)) return;
    const bool has_parameters = std::ranges::any_of(load_.inputs, [](const WalkedInput& input) { return !input.full; });
    for (const bool holds : {false, true}) {
      tiling.holds_parameters = holds && has_parameters;
      if (!sums_over_batch()) add(tiling);
      // Each block leaves a partial, so more blocks are not always better.
      for (const int blocks : {1, 2, 4}) {
        if (!sums_over_batch() || tiling.threads() * blocks < 256) continue;
        add(tiling, blocks);
        if (blocks <= 2) add_in_step(tiling, blocks);
      }
    }
  }

  void add_in_step(Tiling tiling, int blocks) {
    // Only blocks with bytes to spare in flight run ahead.
    constexpr int least_bytes_a_multiprocessor = 32 << 10;
    if (load_.nest.section_axes != 0 || tiling.ring_steps == 0) return;
    // Odd rows take so many instructions that a block has no time to idle.
    if (load_.shifts_stores || tiling.interleaved) return;
    // Rows of one warp meet at no barrier to follow the idling thread. Large clusters already run unevenly, and need
    // all their time.
    if (tiling.walkers <= 32 || tiling.team == Team::grid || tiling.team_size > 2) return;
    int bytes = load_.stored_bytes;
    for (const WalkedInput& input : load_.inputs) bytes += input.full ? input.bytes : 0;
    tiling.keeps_step = true;
    if (bytes * tiling.steps * tiling.threads() * blocks >= least_bytes_a_multiprocessor) add(tiling, blocks);
  }

  void add_open_rows() {
    for (const int threads : {32, 128, 256, 512, 1024}) {
      if (threads < 256 && load_.length.is_static() && !fitting_.empty()) continue;
      add_open_forms({.groups = threads == 32 ? 4 : 1, .walkers = threads});
      if (threads < 256) continue;
      add_open_forms({.walkers = threads, .team = Team::grid, .team_size = 0});
      for (int size = 2; size <= target_.largest_cluster(); size *= 2)
        add_open_forms({.walkers = threads, .team = Team::cluster, .team_size = size});
    }
  }

  void add_columns() {
    for (const int lanes : lane_counts()) {
      for (const int threads : {128, 256, 512, 1024}) {
        Tiling tiling = column_block(lanes, threads);
        add_open_forms(tiling);
        tiling.team = Team::cluster;
        for (tiling.team_size = 2; threads <= 512 && tiling.team_size <= target_.largest_cluster();
             tiling.team_size *= 2)
          add_open_forms(tiling);
        tiling.team = Team::grid;
        tiling.team_size = 0;
        if (threads >= 256) add_open_forms(tiling);
      }
    }
  }

  /// Slabs of any length: shared memory holds what it can, and the rest is read again.
  void add_open_forms(Tiling tiling) {
    tiling.loops = tiling.team == Team::grid;
    for (const int batch : {1, 4, 8}) {
      tiling.batch = batch;
      // One step at a time is for regions that fit the registers in no other way.
      if (batch > 1 || fitting_.empty()) add(tiling);
    }
    if (load_.passes == 1) return;
    const bool has_single_reads =
        std::ranges::any_of(load_.inputs, [](const WalkedInput& input) { return input.full && input.reads == 1; });
    for (const int blocks : {1, 2, 3, 4}) {
      for (const bool all : {false, true}) {
        tiling.prefetches_all = all && has_single_reads;
        if (tiling.threads() * blocks < 256 || all != tiling.prefetches_all) continue;
        tiling.loops = true;
        add_with_full_ring(tiling, blocks);
        tiling.loops = false;
        if (load_.nest.has_columns() && tiling.team != Team::grid) add_with_full_ring(tiling, blocks);
      }
    }
  }

  void add_with_full_ring(Tiling tiling, int blocks) {
    const int other_bytes = SharedLayout(tiling, load_).total;
    tiling.ring_steps = 1;
    const int step_bytes = ring_step_bytes(tiling, load_);
    if (step_bytes == 0) return;
    // Shared memory is carved out of the first-level cache, in steps of about this size.
    const int spared_for_l1 = copies_through_l1(tiling, load_) ? (32 << 10) / blocks : 0;
    const int steps = (target_.shared_bytes_for(blocks) - spared_for_l1 - other_bytes) / step_bytes;
    bool is_filled = false;
    for (const int batch : {4, 2}) {
      tiling.batch = batch;
      tiling.ring_steps = steps / batch * batch;
      add_resident_forms(tiling, blocks, step_bytes);
      // A smaller batch is for a ring that it fills better, or for want of registers.
      if (tiling.ring_steps > 0 && !is_filled) is_filled = add(tiling, blocks) && steps % batch < 2;
    }
  }

  void add_resident_forms(Tiling tiling, int blocks, int step_bytes) {
    if (load_.passes != 2 || tiling.prefetches_all || blocks > 2 || tiling.team == Team::single) return;
    // Twice as much in flight gains nothing, and leaves less room.
    const int steps_in_flight = (32 << 10) / blocks / step_bytes;
    tiling.queue_steps = std::max(steps_in_flight / tiling.batch, 2) * tiling.batch;
    if (tiling.queue_steps <= 2 * steps_in_flight && 2 * tiling.queue_steps <= tiling.ring_steps) add(tiling, blocks);
  }

  const Workload& load_;
  const Target& target_;
  std::vector<Tiling> fitting_;
  /// The last resort for a region that needs too many registers in any form.
  std::vector<Tiling> spilling_;
};

}  // namespace

std::vector<Tiling> candidate_tilings(const Workload& load, const Target& target) {
  return Candidates(load, target).list();
}

int estimated_registers(const Tiling& tiling, const Workload& load) {
  const int vector = load.nest.vector;
  int registers =
      16 + vector + (tiling.loops ? 14 : 0) + (tiling.steps == 0 ? 8 : 0) + (tiling.team == Team::grid ? 8 : 0);
  for (const WalkedInput& input : load.inputs) {
    const Keep keep = keep_of(tiling, input);
    const bool is_held = keep == Keep::slab || keep == Keep::kernel;
    const bool is_shifted = input.pattern == AccessPattern::shifted;
    // An interleaved vector is widened at once, and any other shifted one is cut from two.
    const int words = !is_shifted ? input.words() : tiling.interleaved && input.full ? vector : 2 * input.words();
    // Between passes the compiler keeps some held vectors widened.
    if (keep == Keep::slab && input.reads > 1 && !is_shifted) registers += (vector - input.words()) * tiling.steps / 3;
    registers += words * (is_held ? tiling.steps : tiling.batch) + (input.pattern == AccessPattern::aligned ? 2 : 8);
  }
  if (load.nest.segment > 1) registers += 8;
  if (load.nest.has_columns()) registers += vector * (load.spread_words + load.accumulator_words);
  return registers + load.batch_sum_words * (tiling.interleaved ? share_of(tiling, load) : vector * tiling.steps);
}

}  // namespace normrun::cuda
