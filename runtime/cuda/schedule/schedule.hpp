#pragma once

#include "cuda/schedule/target.hpp"
#include "cuda/schedule/workload.hpp"

namespace normrun::cuda {

/// These two mirror the enums of the kernel headers.
enum class Team { single, split, cluster, grid };
enum class Keep { nowhere, slab, kernel, ring };

/// All that is fixed when a kernel is compiled. It runs right at any sizes; only its speed depends on them.
struct Tiling {
  /// A block's threads are [groups][walkers][lanes], rounded up to whole warps.
  int groups = 1;
  int walkers = 1;
  int lanes = 1;
  /// Vectors a thread takes of each slab; 0 where that follows from the sizes.
  int steps = 0;
  /// Steps that are loaded together.
  int batch = 1;
  /// Steps that shared memory holds: with a fixed count of steps, those of a few whole slabs.
  int ring_steps = 0;
  /// Where only so many of them are a queue, and the others keep the start of the slab. 0 where all are one.
  int queue_steps = 0;
  Team team = Team::single;
  /// 0 where it follows from the sizes.
  int team_size = 1;
  int blocks_per_sm = 1;
  /// The grid is only as large as the card, and each team takes many slabs.
  bool loops = false;
  bool holds_parameters = false;
  /// The ring also takes the tensors that only one pass reads.
  bool prefetches_all = false;
  /// For odd rows: warps move runs of memory whole, and neighbouring threads take neighbouring elements of them.
  bool interleaved = false;
  /// Its teams wait for each other's progress.
  bool keeps_step = false;

  int threads() const { return (groups * walkers * lanes + 31) / 32 * 32; }
  // NOLINTNEXTLINE(modernize-use-nullptr, readability-implicit-bool-conversion)
  friend auto operator<=>(const Tiling&, const Tiling&) = default;
};

/// Elements of a row that one thread of an interleaved tiling takes, and elements that a warp's piece has room for.
int share_of(const Tiling& tiling, const Workload& load);
int piece_capacity(const Tiling& tiling, const Workload& load);
/// What the pieces of one block take in shared memory, for a tensor with so many bytes a vector.
int pieces_bytes(const Tiling& tiling, const Workload& load, int bytes_a_vector);

Keep keep_of(const Tiling& tiling, const WalkedInput& input);
/// Bytes that one step of a block takes in the ring.
int ring_step_bytes(const Tiling& tiling, const Workload& load);

/// Copies of under 16 bytes wait in the first-level cache, so its size bounds how many are in flight.
bool copies_through_l1(const Tiling& tiling, const Workload& load);

/// Byte offsets in a block's shared memory. The ring comes first.
struct SharedLayout {
  SharedLayout(const Tiling& tiling, const Workload& load);

  std::vector<int> rings;  ///< By walked input.
  /// Where outputs are brought into line with memory.
  int shifting;
  int pacer;
  int scratch;
  int spread;
  int team;
  int total;
};

/// Teams that keep in step count their progress in the mailboxes. One word takes 6 ns a turn, so they share out over
/// a few, each in a cache line of its own.
constexpr int step_counters = 8;
constexpr int step_counter_bytes = 128;

/// What a block asks for, which may be more than it uses.
int launch_shared_bytes(const Tiling& tiling, const Workload& load, const Target& target);

/// A launch at given sizes.
struct Grid {
  std::int64_t batches;
  std::int64_t length;
  std::int64_t columns;
  std::int64_t slabs;  ///< In each section.
  std::int64_t team_size;
  std::int64_t teams;  ///< In each section.
  std::int64_t steps;
  std::int64_t blocks;
  /// The teams that start together, and the bytes for whose delivery each waits after the one before.
  std::int64_t resident_teams = 0;
  std::int64_t stagger_bytes = 0;
};

/// `capacity` is the number of blocks that the card holds at once.
Grid grid_for(const Tiling& tiling, const Workload& load, SymbolValues sizes, std::int64_t capacity,
              std::int64_t most_teams = INT32_MAX);
std::int64_t capacity_of(const Tiling& tiling, const Target& target);
/// The workspace through which teams talk, for any sizes.
std::int64_t mailbox_bytes(const Tiling& tiling, const Workload& load, const Target& target);

/// In words, for `plan` and `bench --sweep`.
std::string describe(const Tiling& tiling, const Workload& load, const Grid& grid);

}  // namespace normrun::cuda
