#include "cuda/schedule/schedule.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/algorithms.hpp"

namespace normrun::cuda {
namespace {

/// Steps that a block should have, where nothing else bounds a team: enough to pay for joining it.
constexpr std::int64_t worthwhile_steps = 4;

int aligned(int bytes) { return static_cast<int>(round_up(bytes, 16)); }

int ring_step_bytes(const Tiling& tiling, const Workload& load, const WalkedInput& input) {
  if (keep_of(tiling, input) != Keep::ring) return 0;
  if (tiling.interleaved)
    return aligned(static_cast<int>(divide_up(pieces_bytes(tiling, load, input.bytes), tiling.steps)));
  const int runs_of_neighbours = tiling.threads() / std::min(tiling.walkers, 32);
  return aligned(input.bytes * (tiling.threads() + (input.pattern == AccessPattern::shifted ? runs_of_neighbours : 0)));
}

/// The smallest team that holds a slab, grown so that all rounds of slabs keep the card equally busy.
std::int64_t grid_team_size(const Tiling& tiling, const Workload& load, std::int64_t turns, std::int64_t slabs,
                            std::int64_t capacity) {
  const std::int64_t most = std::clamp<std::int64_t>(turns / worthwhile_steps, 1, capacity);
  // Beside a resident part, L2 holds about as much again.
  const std::int64_t held = tiling.ring_steps * (tiling.queue_steps != 0 ? 2 : 1);
  const std::int64_t least = held != 0 ? std::min(divide_up(turns, held), capacity) : most;
  if (load.batch_invariant) return least;
  const std::int64_t rounds =
      tiling.ring_steps != 0 || load.passes > 1 ? divide_up(slabs, capacity / least) : divide_up(slabs, capacity);
  const std::int64_t even = capacity / divide_up(slabs, rounds);
  return tiling.ring_steps != 0 ? std::max(least, std::min(even, most)) : std::min(even, most);
}

}  // namespace

int share_of(const Tiling& tiling, const Workload& load) {
  return static_cast<int>(divide_up(load.length.factor(), tiling.team_size * tiling.walkers));
}

int piece_capacity(const Tiling& tiling, const Workload& load) {
  // A piece is laid out from the start of its cache line.
  constexpr int vectors_a_line = 8;
  return 32 * share_of(tiling, load) + vectors_a_line * load.nest.vector;
}

int pieces_bytes(const Tiling& tiling, const Workload& load, int bytes_a_vector) {
  return tiling.threads() / 32 * piece_capacity(tiling, load) / load.nest.vector * bytes_a_vector;
}

Keep keep_of(const Tiling& tiling, const WalkedInput& input) {
  if (!input.full) {
    if (tiling.steps == 0 || !tiling.holds_parameters) return Keep::nowhere;
    return input.same_for_all_slabs && tiling.loops ? Keep::kernel : Keep::slab;
  }
  const bool can_copy =
      (input.pattern == AccessPattern::aligned || input.pattern == AccessPattern::shifted) && input.bytes >= 4;
  if (tiling.ring_steps != 0 && can_copy && (input.reads > 1 || tiling.prefetches_all)) return Keep::ring;
  return tiling.steps != 0 ? Keep::slab : Keep::nowhere;
}

int ring_step_bytes(const Tiling& tiling, const Workload& load) {
  int bytes = 0;
  for (const WalkedInput& input : load.inputs) bytes += ring_step_bytes(tiling, load, input);
  return bytes;
}

bool copies_through_l1(const Tiling& tiling, const Workload& load) {
  return std::ranges::any_of(load.inputs, [&](const WalkedInput& input) {
    return keep_of(tiling, input) == Keep::ring && input.bytes < vector_bytes;
  });
}

SharedLayout::SharedLayout(const Tiling& tiling, const Workload& load) {
  const int threads = tiling.threads();
  const int width = tiling.lanes * load.nest.vector;
  int ring_bytes = 0;
  for (const WalkedInput& input : load.inputs) {
    rings.push_back(ring_bytes);
    ring_bytes += ring_step_bytes(tiling, load, input) * tiling.ring_steps;
  }
  const int group_merge_bytes = tiling.groups > 1 ? threads * load.nest.vector * load.widest_batch_sum : 0;
  shifting = std::max(ring_bytes, group_merge_bytes);
  pacer = shifting + (tiling.interleaved   ? pieces_bytes(tiling, load, load.stored_bytes)
                      : load.shifts_stores ? threads * vector_bytes
                                           : 0);
  scratch = pacer + (tiling.keeps_step ? tiling.ring_steps / tiling.steps * vector_bytes : 0);
  if (load.nest.has_columns()) {
    spread = scratch + aligned((tiling.lanes <= 32 ? threads / 32 : tiling.walkers) * width * load.bundle_bytes);
    team = spread + 2 * width * static_cast<int>(sizeof(double));
    total = team + (tiling.team == Team::cluster
                        ? 16 + (tiling.loops || load.merges > 1 ? 2 : 1) * tiling.team_size * width * load.bundle_bytes
                        : 0);
  } else {
    spread = team = scratch + (tiling.walkers > 32 ? aligned(2 * threads / 32 * load.bundle_bytes) : 0);
    total = team + (tiling.team == Team::cluster ? 16 + 2 * tiling.team_size * load.bundle_bytes
                    : tiling.team == Team::grid  ? load.bundle_bytes
                                                 : 0);
  }
}

int launch_shared_bytes(const Tiling& tiling, const Workload& load, const Target& target) {
  const int needed = SharedLayout(tiling, load).total;
  if (load.batch_sum_words == 0) return needed;
  // A launch that overlaps the one before takes what room it finds, and could crowd onto a few multiprocessors.
  return std::max(needed, target.shared_bytes_for(tiling.blocks_per_sm + 1) + 256);
}

Grid grid_for(const Tiling& tiling, const Workload& load, SymbolValues sizes, std::int64_t capacity,
              std::int64_t most_teams) {
  Grid grid{load.batches.value(sizes),
            load.length.value(sizes),
            load.columns.value(sizes),
            0,
            tiling.team_size,
            0,
            tiling.steps,
            0};
  const std::int64_t sections = load.sections.value(sizes);
  const std::int64_t turns = divide_up(grid.length, std::int64_t{tiling.walkers} * load.pace());
  grid.slabs = load.nest.has_columns()
                   ? grid.batches * divide_up(grid.columns, std::int64_t{tiling.lanes} * load.nest.vector)
                   : divide_up(grid.batches, tiling.groups);
  if (tiling.team_size == 0) {
    grid.team_size = tiling.team == Team::split ? divide_up(turns, tiling.steps)
                                                : grid_team_size(tiling, load, turns, grid.slabs, capacity);
  }
  if (tiling.steps == 0) grid.steps = divide_up(turns, grid.team_size);
  const std::int64_t room =
      tiling.loops ? std::clamp<std::int64_t>(capacity / grid.team_size / sections, 1, most_teams) : grid.slabs;
  grid.teams = std::min(grid.slabs, room);
  grid.blocks = sections * grid.teams * grid.team_size;
  grid.resident_teams = std::min(grid.blocks, capacity) / grid.team_size;
  // Waiting pays only where a team has more slabs to come, and the others' bytes do not push its own out of L2.
  if (tiling.team == Team::single || grid.slabs <= grid.resident_teams ||
      (tiling.team == Team::grid && tiling.queue_steps != 0))
    return grid;
  // A team starts when memory has delivered what the one before can hold.
  const std::int64_t held_steps = std::min<std::int64_t>(grid.steps, tiling.ring_steps * 5 / 4);
  grid.stagger_bytes = held_steps * ring_step_bytes(tiling, load) * grid.team_size;
  return grid;
}

std::int64_t capacity_of(const Tiling& tiling, const Target& target) {
  const std::int64_t blocks = std::int64_t{target.sm_count} * tiling.blocks_per_sm;
  return tiling.team == Team::cluster ? std::max<std::int64_t>(blocks / tiling.team_size, 1) * tiling.team_size
                                      : blocks;
}

std::int64_t mailbox_bytes(const Tiling& tiling, const Workload& load, const Target& target) {
  if (tiling.team != Team::grid) return tiling.keeps_step ? step_counters * step_counter_bytes : 0;
  const std::int64_t width = load.nest.has_columns() ? tiling.lanes * load.nest.vector : 1;
  // Each team has one box more than members, and each box two rounds of 16-byte packets that carry 12.
  return 2 * capacity_of(tiling, target) * 2 * width * divide_up(load.bundle_bytes, 12) * 16;
}

std::string describe(const Tiling& tiling, const Workload& load, const Grid& grid) {
  std::string text = load.nest.has_columns()
                         ? fmt::format("{} columns x {} walkers", tiling.lanes * load.nest.vector, tiling.walkers)
                         : fmt::format("{} rows x {} threads", tiling.groups, tiling.walkers);
  text += fmt::format(", {} steps of {}", grid.steps, load.nest.vector);
  if (tiling.batch != grid.steps) text += fmt::format(" by {}", tiling.batch);
  if (tiling.interleaved) text += ", interleaved";
  if (tiling.team == Team::cluster) text += fmt::format(", clusters of {}", grid.team_size);
  if (tiling.team == Team::grid) text += fmt::format(", {} cooperative teams of {}", grid.teams, grid.team_size);
  if (tiling.ring_steps != 0) {
    text +=
        fmt::format(", {} steps{} in shared memory", tiling.ring_steps, tiling.prefetches_all ? " of all inputs" : "");
    if (tiling.queue_steps != 0) text += fmt::format(" ({} resident)", tiling.ring_steps - tiling.queue_steps);
  } else {
    text += tiling.steps != 0 ? ", in registers" : ", streamed";
  }
  return text + fmt::format("{}, {} {}blocks a multiprocessor{}", tiling.holds_parameters ? ", parameters held" : "",
                            tiling.blocks_per_sm, tiling.loops ? "persistent " : "",
                            tiling.keeps_step ? ", in step" : "");
}

}  // namespace normrun::cuda
