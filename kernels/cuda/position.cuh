// Where a thread is. A slab is what one reduction takes together: a row, or a run of columns of one batch entry.
// The blocks of a team walk it in steps, one vector a thread.
#pragma once

#include "pack.cuh"

namespace normrun {

enum class Team {
  single,   ///< One block.
  split,    ///< Blocks that share nothing, since nothing is reduced.
  cluster,  ///< A cluster, through each other's shared memory.
  grid,     ///< Blocks of a cooperative launch, through global memory.
};

/// What the host works out for each launch.
struct Geometry {
  long long batches;  ///< In each section.
  long long length;   ///< Of the walk.
  long long columns;
  long long team_size;
  long long teams;  ///< In each section.
  /// The first teams each start this many cycles after the one before, so that some move bytes while others merge.
  long long stagger;
  long long staggered_teams;
  void* mailboxes;
};

template <class Index>
struct Place {
  Index batch;
  Index walk;
  Index column;
};

/// What one warp takes of a slab in an interleaved walk: whole rows, or a part of one.
template <class Index>
struct Piece {
  Place<Index> start;
  /// In elements; 0 or less for a warp with nothing to take.
  int size;
  /// The place in it of this thread's first element.
  int own;
};

/// One vector of one thread.
template <class Index>
struct Position : Place<Index> {
  int step;
  /// Its number among the steps that are loaded together.
  int slot;
  /// It lies within the walk.
  bool inside;
  /// Spare threads repeat the last row or column, and write nothing.
  bool is_spare;
  /// How many of its elements lie within the walk, if it is inside.
  int count;
  /// The elements from here to the walk's end, as far as the next vector's.
  int rest;
  Piece<Index> piece{};

  NORMRUN_INLINE bool live() const { return inside && !is_spare; }
};

// Indices are never negative, and unsigned division is the cheaper one.
NORMRUN_INLINE inline int over(int index, int divisor) {
  return static_cast<unsigned>(index) / static_cast<unsigned>(divisor);
}
NORMRUN_INLINE inline long long over(long long index, long long divisor) {
  return static_cast<unsigned long long>(index) / static_cast<unsigned long long>(divisor);
}

template <class Index, class Divisor>
NORMRUN_INLINE inline Index quotient(Index index, Divisor divisor) {
  return over(index, static_cast<Index>(divisor));
}

template <class Index, class Divisor>
NORMRUN_INLINE inline Index modulo(Index index, Divisor divisor) {
  return index - quotient(index, divisor) * static_cast<Index>(divisor);
}

/// Maps threads to slabs and vectors. A block's threads are [groups][walkers][lanes]: each group has a row of its
/// own, walkers take neighbouring steps of the walk, and lanes take neighbouring columns.
template <class Config>
struct Cursor {
  using Index = typename Config::Index;
  /// Results of one reduction in a slab.
  static constexpr int width = Config::has_columns ? Config::lanes * Config::vector : 1;
  /// Elements of the walk in one vector.
  static constexpr int pace = Config::has_columns ? 1 : Config::vector;

  /// Threads of one warp that hold a row's vectors side by side.
  static constexpr int neighbours = lesser(Config::walkers, 32);

  /// The distance between the elements of one vector.
  static constexpr int lane_stride = Config::interleaved ? neighbours : 1;

  struct Slab {
    Index batch;
    Index column;      ///< Of this thread's vector.
    Index own_column;  ///< The one whose statistics this thread finishes.
    bool live;
    bool owns;
    Index number = 0;
  };

  NORMRUN_INLINE explicit Cursor(const Geometry& geometry)
      : batches(geometry.batches),
        length(Config::length != 0 ? Config::length : geometry.length),
        columns(Config::columns != 0 ? Config::columns : geometry.columns),
        team_size(Config::team_size != 0 ? Config::team_size : geometry.team_size),
        teams(geometry.teams) {
    assume(thread >= 0 && thread < Config::threads);
    // Neighbouring blocks take neighbouring bytes, except that those of a cluster must be one team.
    constexpr bool teams_alternate = Config::has_columns && Config::team != Team::cluster;
    member = teams_alternate ? quotient(block_index(), teams) : modulo(block_index(), team_size);
    team = teams_alternate ? modulo(block_index(), teams) : quotient(block_index(), team_size);
    if (Config::team_size == 1) member = 0, team = block_index();
    section = Config::has_sections ? quotient(team, teams) : 0;
    steps = Config::steps != 0 ? Config::steps : quotient(length - 1, Index{team_size} * Config::walkers * pace) + 1;
  }

  NORMRUN_INLINE Index tiles() const { return Config::has_columns ? quotient(columns - 1, width) + 1 : 1; }
  NORMRUN_INLINE Index first_slab() const { return team - section * teams; }
  NORMRUN_INLINE Index slabs() const {
    return Config::has_columns ? batches * tiles() : quotient(batches - 1, Config::groups) + 1;
  }

  NORMRUN_INLINE Slab locate(Index number) const {
    if constexpr (Config::has_columns) {
      const Index start = modulo(number, tiles()) * width;
      const Index column = start + lane * Config::vector;
      const Index own_column = start + thread % width;
      const bool exists = number < slabs();
      return {exists ? quotient(number, tiles()) : 0,
              lesser<Index>(column, columns - Config::vector),
              lesser<Index>(own_column, columns - 1),
              (Config::columns != 0 && Config::columns % width == 0) || column < columns,
              thread < width && own_column < columns,
              number};
    } else {
      const Index row = number * Config::groups + group;
      const bool live = Config::groups == 1 || row < batches;
      return {section * batches + lesser<Index>(row, batches - 1), 0, 0, live, live && walker == 0, number};
    }
  }

  NORMRUN_INLINE Position<Index> position(const Slab& slab, int step, int slot) const {
    // With a fixed count of steps a block takes one piece of the walk; otherwise the team advances side by side.
    const Index turn = Config::steps != 0 ? Index{member} * Config::steps + step : Index{step} * team_size + member;
    const Index walk = (turn * Config::walkers + walker) * pace;
    const bool inside = (is_surely_inside(step) || walk < length) && (Config::threads == workers || thread < workers);
    const int rest = may_be_near_end(step, 2) ? static_cast<int>(lesser<Index>(length - walk, 2 * pace)) : 2 * pace;
    const int tail = Config::length != 0 ? Config::length % pace : rest;
    const bool is_tail = !Config::whole_vectors && may_be_near_end(step, 1) && rest < pace;
    return {{slab.batch, walk, slab.column}, step, slot, inside, !slab.live, is_tail ? tail : Config::vector, rest};
  }

  /// The most elements that any thread's vector has at that step.
  NORMRUN_INLINE static int lanes_at(int /*step*/) { return Config::vector; }

  NORMRUN_INLINE static Place<Index> place_of(Place<Index> first, int lane) {
    (Config::has_columns ? first.column : first.walk) += lane * lane_stride;
    return first;
  }

  static constexpr int workers = Config::groups * Config::walkers * Config::lanes;
  static constexpr bool is_fixed = Config::steps != 0 && Config::length != 0 && Config::team_size != 0;

  NORMRUN_INLINE static bool is_surely_inside(int step) {
    return is_fixed &&
           (Index{Config::team_size - 1} * Config::steps + step + 1) * Config::walkers * pace <= Config::length;
  }

  /// Whether some thread's vector of this step may have fewer than `vectors` whole ones left, counting itself.
  NORMRUN_INLINE static bool may_be_near_end(int step, int vectors) {
    if constexpr (is_fixed) {
      const auto step_of = [](Index vector) { return vector / Config::walkers % Config::steps; };
      constexpr Index whole = Config::length / pace;
      return step == step_of(whole) || whole < vectors || step == step_of(whole + 1 - vectors);
    }
    return true;
  }

  const int thread = thread_index();
  const int lane = modulo(thread, Config::lanes);
  const int walker = Config::groups == 1 ? quotient(thread, Config::lanes) : modulo(thread, Config::walkers);
  const int group = Config::groups == 1 ? 0 : quotient(thread, Config::walkers);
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
