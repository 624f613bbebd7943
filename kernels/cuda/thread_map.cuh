// Which elements a thread takes. A slab is what one reduction takes together: a row, or a run of columns of one batch
// entry. The blocks of a team loop over it in steps of one vector per thread.
#pragma once

#include "launch.cuh"
#include "math.cuh"

namespace normrun {

template <class Config>
constexpr bool is_interleaved = Config::staging == StagingKind::interleaved;

template <class Index>
struct Coordinates {
  Index batch;
  Index loop;
  Index column;
};

/// What one warp takes of a slab in an interleaved loop: whole rows, or a part of one.
template <class Index>
struct WarpTile {
  Coordinates<Index> start;
  /// In elements; 0 or less for a warp with nothing to take.
  int size;
  /// The offset in the tile of this thread's first element.
  int own;
};

/// One vector of one thread.
template <class Index>
struct Position : Coordinates<Index> {
  int step;
  /// Its number within its unrolled chunk.
  int slot;
  /// It lies within the loop.
  bool inside;
  /// Spare threads repeat the last row or column, and write nothing.
  bool is_spare;
  /// How many of its elements lie within the loop, if it is inside.
  int count;
  /// The elements from here to the loop's end, capped at two vectors.
  int rest;
  WarpTile<Index> warp_tile{};

  NORMRUN_INLINE bool live() const { return inside && !is_spare; }
};

// Indices are never negative, and unsigned division is the cheaper one.
NORMRUN_INLINE inline int unsigned_div(int index, int divisor) {
  return static_cast<unsigned>(index) / static_cast<unsigned>(divisor);
}
NORMRUN_INLINE inline long long unsigned_div(long long index, long long divisor) {
  return static_cast<unsigned long long>(index) / static_cast<unsigned long long>(divisor);
}

template <class Index, class Divisor>
NORMRUN_INLINE inline Index quotient(Index index, Divisor divisor) {
  return unsigned_div(index, static_cast<Index>(divisor));
}

template <class Index, class Divisor>
NORMRUN_INLINE inline Index modulo(Index index, Divisor divisor) {
  return index - quotient(index, divisor) * static_cast<Index>(divisor);
}

/// Where several regions share a launch: whether this block is one of this part's, or of a later one's.
template <class Arguments>
NORMRUN_INLINE inline bool has_begun(const Arguments& part) {
  return block_index() >= part.params.first_block;
}

/// Of the regions that share their code, the arguments of the one that this block works for.
template <class Arguments, int count>
NORMRUN_INLINE inline const Arguments& part_of_block(const Arguments (&parts)[count]) {
  int index = 0;
#pragma unroll
  for (int later = 1; later < count; ++later) index += has_begun(parts[later]) ? 1 : 0;
  return parts[index];
}

/// A block's threads are [rows][reduce_threads][column_threads]: neighbouring reduce threads take neighbouring vectors
/// of the loop, and neighbouring column threads take neighbouring columns.
template <class Config>
struct ThreadMap {
  using Index = typename Config::Index;
  /// The results that one reduction has in a slab: its columns, or 1 for a row.
  static constexpr int width = Config::has_columns ? Config::column_threads * Config::vector : 1;
  /// Elements of the loop in one vector.
  static constexpr int elements_per_step = Config::has_columns ? 1 : Config::vector;

  /// The consecutive steps of a thread that are neighbours along the loop.
  static constexpr int run = Config::transposes ? transposed_steps : 1;

  /// Threads of one warp that hold a row's vectors side by side.
  static constexpr int row_lanes = min_of(Config::reduce_threads, 32);

  /// The distance between the elements of one vector.
  static constexpr int lane_stride = is_interleaved<Config> ? row_lanes : 1;

  struct Slab {
    Index batch;
    Index column;      ///< Of this thread's vector.
    Index own_column;  ///< The one whose statistics this thread finishes.
    bool live;
    bool owns;
    Index number = 0;
  };

  NORMRUN_INLINE explicit ThreadMap(const LaunchParams& params)
      : batches(params.batches),
        length(Config::length != at_run_time ? Config::length : params.length),
        columns(Config::columns != at_run_time ? Config::columns : params.columns),
        team_size(Config::team_size != at_run_time ? Config::team_size : params.team_size),
        teams(params.teams) {
    assume(thread >= 0 && thread < Config::threads);
    // Adjacent blocks take adjacent bytes, except in a cluster, whose blocks must be adjacent and form one team.
    constexpr bool teams_alternate = Config::has_columns && Config::team != Team::cluster;
    const int block = block_index() - (Config::shares_launch ? params.first_block : 0);
    member = teams_alternate ? quotient(block, teams) : modulo(block, team_size);
    team = teams_alternate ? modulo(block, teams) : quotient(block, team_size);
    if (Config::team_size == 1) member = 0, team = block;
    section = Config::has_sections ? quotient(team, teams) : 0;
    steps = Config::steps != at_run_time
                ? Config::steps
                : (quotient(length - 1, Index{team_size} * Config::reduce_threads * elements_per_step * run) + 1) * run;
  }

  NORMRUN_INLINE Index tiles() const { return Config::has_columns ? quotient(columns - 1, width) + 1 : 1; }
  NORMRUN_INLINE Index first_slab() const { return team - section * teams; }
  NORMRUN_INLINE Index slabs() const {
    return Config::has_columns ? batches * tiles() : quotient(batches - 1, Config::rows) + 1;
  }

  NORMRUN_INLINE Slab locate(Index number) const {
    if constexpr (Config::has_columns) {
      const Index start = modulo(number, tiles()) * width;
      const Index column = start + column_thread * Config::vector;
      const Index own_column = start + thread % width;
      const bool exists = number < slabs();
      return {exists ? quotient(number, tiles()) : 0,
              min_of<Index>(column, columns - Config::vector),
              min_of<Index>(own_column, columns - 1),
              (Config::columns != at_run_time && Config::columns % width == 0) || column < columns,
              thread < width && own_column < columns,
              number};
    } else {
      const Index row = number * Config::rows + row_in_block;
      const bool live = Config::rows == 1 || row < batches;
      return {section * batches + min_of<Index>(row, batches - 1), 0, 0, live, live && reduce_thread == 0, number};
    }
  }

  NORMRUN_INLINE Position<Index> position(const Slab& slab, int step, int slot) const {
    // In an unrolled loop each block takes one contiguous part of the slab. Otherwise the blocks take turns.
    const int own_turn = unsigned_div(step, run);
    const Index turn = Config::steps != at_run_time ? Index{member} * (Config::steps / run) + own_turn
                                                    : Index{own_turn} * team_size + member;
    const Index loop = (turn * Config::reduce_threads + reduce_thread) * (elements_per_step * run) + modulo(step, run);
    const bool inside =
        (is_surely_inside(step) || loop < length) && (Config::threads == active_threads || thread < active_threads);
    const int rest = may_be_near_end(step, 2) ? static_cast<int>(min_of<Index>(length - loop, 2 * elements_per_step))
                                              : 2 * elements_per_step;
    const int tail = Config::length != at_run_time ? Config::length % elements_per_step : rest;
    const bool is_tail = !Config::whole_vectors && may_be_near_end(step, 1) && rest < elements_per_step;
    return {{slab.batch, loop, slab.column}, step, slot, inside, !slab.live, is_tail ? tail : Config::vector, rest};
  }

  /// The most elements that any thread's vector has at that step.
  NORMRUN_INLINE static int lanes_at(int /*step*/) { return Config::vector; }

  NORMRUN_INLINE static Coordinates<Index> place_of(Coordinates<Index> first, int lane) {
    (Config::has_columns ? first.column : first.loop) += lane * lane_stride;
    return first;
  }

  /// In a kernel that transposes: the first step of `at`'s run, in the vector's column `lane`.
  NORMRUN_INLINE static Coordinates<Index> run_start(const Position<Index>& at, int lane) {
    return {at.batch, at.loop - modulo(at.step, run), at.column + lane};
  }

  static constexpr int active_threads = Config::rows * Config::reduce_threads * Config::column_threads;
  static constexpr bool is_fixed =
      Config::steps != at_run_time && Config::length != at_run_time && Config::team_size != at_run_time && run == 1;

  NORMRUN_INLINE static bool is_surely_inside(int step) {
    return is_fixed &&
           (Index{Config::team_size - 1} * Config::steps + step + 1) * Config::reduce_threads * elements_per_step <=
               Config::length;
  }

  /// Whether, at this step, some thread may be within `vectors` whole vectors of the loop's end, its own included.
  NORMRUN_INLINE static bool may_be_near_end(int step, int vectors) {
    if constexpr (is_fixed) {
      const auto step_of = [](Index vector) { return vector / Config::reduce_threads % Config::steps; };
      constexpr Index whole = Config::length / elements_per_step;
      return step == step_of(whole) || whole < vectors || step == step_of(whole + 1 - vectors);
    }
    return true;
  }

  const int thread = thread_index();
  const int column_thread = modulo(thread, Config::column_threads);
  const int reduce_thread =
      Config::rows == 1 ? quotient(thread, Config::column_threads) : modulo(thread, Config::reduce_threads);
  const int row_in_block = Config::rows == 1 ? 0 : quotient(thread, Config::reduce_threads);
  const Index batches;
  const Index length;
  const Index columns;
  const int team_size;
  const int teams;
  int member;
  int team;
  int section;
  int steps;
};

}  // namespace normrun
