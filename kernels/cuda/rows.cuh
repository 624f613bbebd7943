// Kernels whose vectors lie along the reduced axes: row norms, NCHW channel norms, and plain elementwise work.
#pragma once

#include "staging.cuh"

namespace normrun {

template <class Config>
class Rows : public LoopOf<Config> {
 public:
  using Index = typename Config::Index;
  using Base = LoopOf<Config>;
  using Base::Base;

  /// A reduction along the row.
  template <class Accumulator>
  struct Reduction : Accumulator {
    template <class Values>
    NORMRUN_INLINE void add(const Position<Index>& at, const Values& values) {
      if constexpr (ThreadMap<Config>::is_fixed && Config::whole_vectors) {
        // With a branch here, ptxas would start the last step's loads only after the other steps' arithmetic.
        Accumulator next = *this;
        next.template add_along<Config::vector>(values, at.count);
        static_cast<Accumulator&>(*this) = either<Accumulator>(at.inside, next, *this);
      } else if (at.inside) {
        this->template add_along<Config::vector>(values, at.count);
      }
    }
  };

  /// A reduction over all rows: a thread keeps one accumulator for each element that it visits.
  template <class Accumulator>
  struct BatchReduction {
    Accumulator elements[Config::steps][Config::vector];

    template <class Values>
    NORMRUN_INLINE void add(const Position<Index>& at, const Values& values) {
      if (at.live()) Accumulator::add_across(elements[at.step], values);
    }
  };

  /// Reduces each run of `Length` elements, for all threads that hold a part of it.
  template <class Accumulator, int Length, class Values>
  NORMRUN_INLINE static auto segment(const Values& values) {
    Accumulator accumulator;
    accumulator.template add_along<Config::vector>(values, Config::vector);
    return merge_lanes<Length / Config::vector>(accumulator).value;
  }

  /// Exchanges each element with the one whose index differs by the bit `Distance`.
  template <int Distance, class Values>
  NORMRUN_INLINE static Values swap(const Values& values) {
    if constexpr (Distance >= Config::vector) {
      return from_lane(values, [](Word word) { return shuffle_xor(word, Distance / Config::vector); });
    } else if constexpr (lanes_of<Values> == 0) {
      return values;
    } else {
      Values swapped;
#pragma unroll
      for (int lane = 0; lane < Config::vector; ++lane) swapped.lane[lane] = values.lane[lane ^ Distance];
      return swapped;
    }
  }

  /// Gives every thread of the row the whole row's results.
  template <class... Accumulators>
  NORMRUN_INLINE void all_reduce(Reduction<Accumulators>&... reductions) {
    using All = AccumulatorTuple<Accumulators...>;
    static_assert(sizeof(All) <= Config::accumulator_bytes);
    All all;
    all.set(reductions...);
    all = merge_lanes<min_of(Config::reduce_threads, 32)>(all);
    if constexpr (Config::reduce_threads > 32) all = merge_warps(all);
    if constexpr (Config::team != Team::block) all = this->team_.merge(this->map_, all);
    all.get(reductions...);
  }

  /// This team's number among those whose partials a later kernel adds up.
  NORMRUN_INLINE Index partial_number() const { return this->map_.first_slab(); }

  /// After the last slab: merges the block's rows, and stores this team's partial.
  template <class Accumulator, class Output>
  NORMRUN_INLINE void store_partial(BatchReduction<Accumulator>& reduction, const Output& writer) const {
    const ThreadMapOf<Config>& map = this->map_;
    const typename Loop<Config>::Slab first_row{map.section * map.batches, 0, 0, map.row_in_block == 0, false};
#pragma unroll
    for (int step = 0; step < Config::steps; ++step) {
      if constexpr (Config::rows > 1) merge_rows(reduction.elements[step], map.lanes_at(step));
      Pack<decltype(Accumulator::value), Config::vector> totals;
#pragma unroll
      for (int lane = 0; lane < Config::vector; ++lane) totals.lane[lane] = reduction.elements[step][lane].value;
      writer.store(map.position(first_row, step, 0), totals);
    }
  }

 private:
  /// Alternating between two buffers saves a second barrier.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator merge_warps(const Accumulator& own) {
    constexpr int warps = Config::reduce_threads / 32;
    auto* const totals = reinterpret_cast<Accumulator*>(shared_memory() + Config::scratch_offset +
                                                        buffer_ * Config::threads / 32 * Config::accumulator_bytes);
    buffer_ ^= 1;
    if (this->map_.thread % 32 == 0) totals[this->map_.thread / 32] = own;
    sync_block();
    return merge_list<warps>(totals + this->map_.row_in_block * warps);
  }

  /// Leaves the block's totals in the threads of its first row. It reuses the ring's memory, which is idle by now.
  template <class Accumulator>
  NORMRUN_INLINE void merge_rows(Accumulator (&own)[Config::vector], int lanes) const {
    constexpr int rows_per_warp = Config::reduce_threads < 32 ? 32 / Config::reduce_threads : 1;
    auto* const all = reinterpret_cast<Accumulator*>(shared_memory());
    sync_block();
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
#pragma unroll
      for (int distance = Config::reduce_threads; distance < 32; distance *= 2) {
        own[lane].merge(from_lane(own[lane], [=](Word word) { return shuffle_xor(word, distance); }));
      }
      all[lane * Config::threads + this->map_.thread] = own[lane];
    }
    sync_block();
    for (int row_in_block = rows_per_warp; this->map_.row_in_block == 0 && row_in_block < Config::rows;
         row_in_block += rows_per_warp) {
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane)
        own[lane].merge(all[lane * Config::threads + row_in_block * Config::reduce_threads + this->map_.thread]);
    }
  }

  int buffer_ = 0;
};

}  // namespace normrun
