// The thread map for rows that start at unaligned addresses. Neighbouring threads take neighbouring single elements,
// so what a thread sums does not depend on where its row starts.
#pragma once

#include "elements.cuh"
#include "thread_map.cuh"

namespace normrun {

template <class Config>
struct InterleavedMap : ThreadMap<Config> {
  using Index = typename Config::Index;
  using Slab = typename ThreadMap<Config>::Slab;
  using ThreadMap<Config>::ThreadMap;
  using ThreadMap<Config>::row_lanes;

  /// Elements of a row that one thread takes. Its last vector may be partial.
  static constexpr int elements_per_thread = Config::elements_per_thread;

  NORMRUN_INLINE static int lanes_at(int step) {
    return min_of(elements_per_thread - step * Config::vector, Config::vector);
  }

  NORMRUN_INLINE Position<Index> position(const Slab& slab, int step, int slot) const {
    const int passed = step * row_lanes * Config::vector;
    const Index loop = run() * run_length + passed + rank();
    const bool inside = (runs - 1) * run_length + passed + row_lanes <= Config::length || loop < Config::length;
    return {{slab.batch, loop, 0}, step, slot, inside, !slab.live, count(step, passed), 0, warp_tile(slab)};
  }

 private:
  static constexpr int run_length = row_lanes * elements_per_thread;
  static constexpr int runs = Config::team_size * Config::reduce_threads / row_lanes;
  static constexpr int rows_per_warp = 32 / row_lanes;

  NORMRUN_INLINE int run() const {
    return runs == 1 ? 0 : quotient(this->member * Config::reduce_threads + this->reduce_thread, row_lanes);
  }
  NORMRUN_INLINE int rank() const { return modulo(this->reduce_thread, row_lanes); }

  /// The valid elements of this thread's vector. It selects among constants, so most bounds checks compile away.
  NORMRUN_INLINE int count(int step, int passed) const {
    constexpr int last_run = (Config::length - 1) / run_length;
    const int left = Config::length - last_run * run_length - passed;
    if (left <= 0 || left >= lanes_at(step) * row_lanes || run() != last_run) return lanes_at(step);
    return rank() < left % row_lanes ? left / row_lanes + 1 : left / row_lanes;
  }

  NORMRUN_INLINE WarpTile<Index> warp_tile(const Slab& slab) const {
    const int row_in_warp = modulo(this->row_in_block, rows_per_warp);
    const Index first_row = slab.number * Config::rows + this->row_in_block - row_in_warp;
    const int rows = Config::rows == 1 ? 1 : static_cast<int>(min_of<Index>(this->batches - first_row, rows_per_warp));
    const int start = run() * run_length;
    return {{this->section * this->batches + first_row, start, 0},
            rows <= 0 ? 0 : rows * min_of<int>(Config::length - start, run_length),
            static_cast<int>(row_in_warp * Config::length) + rank()};
  }
};

template <class Config>
using ThreadMapOf = typename Conditional<is_interleaved<Config>, InterleavedMap<Config>, ThreadMap<Config>>::Type;

}  // namespace normrun
