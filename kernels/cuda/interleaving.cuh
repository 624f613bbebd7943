// Where a thread is in a row that starts between vectors. Neighbours share a run of the row and take its elements in
// turn, so that what a thread sums does not depend on where the row lies.
#pragma once

#include "elements.cuh"
#include "position.cuh"

namespace normrun {

template <class Config>
struct InterleavedCursor : Cursor<Config> {
  using Index = typename Config::Index;
  using Slab = typename Cursor<Config>::Slab;
  using Cursor<Config>::Cursor;
  using Cursor<Config>::neighbours;

  /// Elements of a row that one thread takes. Its last vector has what is left of them.
  static constexpr int share = Config::share;

  NORMRUN_INLINE static int lanes_at(int step) { return lesser(share - step * Config::vector, Config::vector); }

  NORMRUN_INLINE Position<Index> position(const Slab& slab, int step, int slot) const {
    const int passed = step * neighbours * Config::vector;
    const Index walk = run() * run_length + passed + rank();
    const bool inside = (runs - 1) * run_length + passed + neighbours <= Config::length || walk < Config::length;
    return {{slab.batch, walk, 0}, step, slot, inside, !slab.live, count(step, passed), 0, piece(slab)};
  }

 private:
  static constexpr int run_length = neighbours * share;
  static constexpr int runs = Config::team_size * Config::walkers / neighbours;
  static constexpr int rows_a_warp = 32 / neighbours;

  NORMRUN_INLINE int run() const {
    return runs == 1 ? 0 : quotient(this->member * Config::walkers + this->walker, neighbours);
  }
  NORMRUN_INLINE int rank() const { return modulo(this->walker, neighbours); }

  /// It chooses only among constants, so that the compiler can drop the tests of most lanes.
  NORMRUN_INLINE int count(int step, int passed) const {
    constexpr int last_run = (Config::length - 1) / run_length;
    const int left = Config::length - last_run * run_length - passed;
    if (left <= 0 || left >= lanes_at(step) * neighbours || run() != last_run) return lanes_at(step);
    return rank() < left % neighbours ? left / neighbours + 1 : left / neighbours;
  }

  NORMRUN_INLINE Piece<Index> piece(const Slab& slab) const {
    const int row_in_warp = modulo(this->group, rows_a_warp);
    const Index first_row = slab.number * Config::groups + this->group - row_in_warp;
    const int rows = Config::groups == 1 ? 1 : static_cast<int>(lesser<Index>(this->batches - first_row, rows_a_warp));
    const int start = run() * run_length;
    return {{this->section * this->batches + first_row, start, 0},
            rows <= 0 ? 0 : rows * lesser<int>(Config::length - start, run_length),
            static_cast<int>(row_in_warp * Config::length) + rank()};
  }
};

template <class Config>
using CursorOf = typename Either<Config::interleaved, InterleavedCursor<Config>, Cursor<Config>>::Type;

}  // namespace normrun
