// What the host and the kernels must agree on. It is plain C++, and both include it.
#pragma once

namespace normrun {

/// Marks a count in a kernel's `Config` that is only known at run time, from its `LaunchParams`.
constexpr int at_run_time = 0;

/// Where a slab waits between the passes over it.
enum class StagingKind { registers, ring, interleaved, queue, resident };

/// The blocks that work on one slab.
enum class Team {
  block,    ///< One block.
  split,    ///< Blocks that exchange nothing, since nothing is reduced.
  cluster,  ///< A thread block cluster, through distributed shared memory.
  grid,     ///< Blocks of a cooperative launch, through mailboxes in global memory.
};

/// How the elements of a vector lie in memory.
enum class AccessPattern {
  aligned,     ///< Side by side, starting at a multiple of the vector's size.
  shifted,     ///< Side by side, starting anywhere.
  uniform,     ///< One element, broadcast to all.
  scattered,   ///< Anywhere: each is gathered or scattered by itself.
  paired,      ///< Half an aligned vector, of which each element serves two lanes.
  transposed,  ///< Each beside the same column's next steps, as in an NCHW tensor that is looped as NHWC.
};

/// In a kernel that transposes, so many consecutive steps of a thread are neighbours along the loop. With its vector's
/// columns they form a tile, which it can access by rows or by columns.
constexpr int transposed_steps = 4;

/// Where one input's vectors stay between the passes that read them.
enum class Storage {
  none,              ///< Each pass loads them again.
  prefetched,        ///< One later pass loads them, a few chunks after it has prefetched them into L2.
  ahead,             ///< Each pass loads them again, one chunk before it needs them.
  slab_registers,    ///< In registers, loaded when the slab begins.
  kernel_registers,  ///< In registers, loaded once: they are the same for all slabs.
  shared,            ///< In shared memory, by cp.async. A warp reads only what it copied, so no barrier is needed.
  scalar,            ///< It has one element for each slab or column, and is a `Parameter`.
};

/// In a series of launches that need nothing of each other, only the first waits for the kernel before it to end.
enum class Overlap {
  none,
  inner,  ///< It works beside the launch before, and the next one of the series may work beside it.
  last,   ///< It works beside the launch before, but what follows starts only once the series has ended.
};

/// What the host computes for each launch. It is the first member of every kernel's arguments.
struct LaunchParams {
  long long batches;  ///< In each section.
  long long length;   ///< Of the loop.
  long long columns;
  long long team_size;
  long long teams;  ///< In each section.
  /// Each of the first `staggered_teams` starts this many cycles after the one before, so that some teams move bytes
  /// while others reduce.
  long long stagger;
  long long staggered_teams;
  void* mailboxes;
  /// Where several regions share a launch: the first block that is this one's.
  int first_block;
  /// A launch of one region always waits, whatever this says.
  Overlap overlap;
};

/// A mailbox packet is 16 bytes: 12 of data, and a tag that tells the round.
constexpr int packet_bytes = 16;
constexpr int packets_for(int bytes) { return (bytes + 11) / 12; }
/// A mailbox holds two rounds of accumulators for each column.
constexpr int packets_per_mailbox(int accumulator_bytes, int columns) {
  return 2 * packets_for(accumulator_bytes) * columns;
}

/// The blocks of a small team read all its mailboxes, at one go and with `threads_per_column` threads for each column.
/// Beyond 36 KiB or 9 packets a thread, that would take longer than two rounds.
struct DirectMerge {
  int threads_per_column;
  int mailboxes_per_thread;

  constexpr DirectMerge(int columns, int threads, int accumulator_bytes)
      : threads_per_column(at_most(16, threads / (columns < 32 ? 32 : columns))),
        mailboxes_per_thread(
            (at_most(9, (2304 - 1) / (columns * threads_per_column) + 1) - 1) / packets_for(accumulator_bytes) + 1) {}

  constexpr int most_blocks() const { return threads_per_column * mailboxes_per_thread; }

 private:
  static constexpr int at_most(int limit, int count) { return count < limit ? count : limit; }
};

/// A cluster's inboxes in shared memory follow its two mbarriers.
constexpr int cluster_barrier_bytes = 16;

/// Paced teams count their finished slabs in the mailboxes. Atomics on one word take 6 ns each, so there are several
/// counters, each in a cache line of its own.
constexpr int progress_counters = 8;
constexpr int progress_counter_bytes = 128;

/// The kernels that find repeated indices. A block sorts one tile, and each merge joins several sorted runs. A thread
/// adds up one chunk of sorted rows in one column. Without sorting, a block takes all indices and a window of rows.
constexpr int sort_tile = 256;
constexpr int merged_runs = 8;
constexpr int sum_chunk = 32;
constexpr int window_rows = 8192;
constexpr int window_threads = 1024;

/// A few-row product's tile is 2 or 4 strips of columns. In one turn a block takes 512 bytes of each column.
constexpr int strip_columns = 8;
constexpr int turn_bytes = 512;
/// In shared memory, its lines of weights, of `a` and of partial sums are padded against bank conflicts.
constexpr int ring_pitch_for(int turns) { return turns * turn_bytes + 64; }
constexpr int row_padding_for(bool widens) { return widens ? 16 : 64; }
constexpr int partial_pitch_for(int strips) { return strips * strip_columns + 4; }

/// A many-row product's tile has this many rows, and a stage this much of the depth. Its two consumers have 4 warps
/// each.
constexpr int tile_rows = 128;
constexpr int stage_depth = 64;
constexpr int consumer_warps = 8;
/// A many-row kernel's shared memory holds the stages, and this much for their alignment and barriers.
constexpr int stage_overhead_bytes = 1024 + 256;

/// An interleaved warp's tile starts at a cache line, so it needs room for one line beside its threads' elements.
constexpr int vectors_per_cache_line = 8;
constexpr int warp_tile_capacity(int elements_per_thread, int vector) {
  return 32 * elements_per_thread + vectors_per_cache_line * vector;
}

}  // namespace normrun
