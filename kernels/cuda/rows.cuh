// The schedule whose vectors lie along the walk: row norms, NCHW channel norms, and plain maps.
#pragma once

#include "schedule.cuh"

namespace normrun {

template <class Config>
class Rows : public WalkOf<Config> {
 public:
  using Index = typename Config::Index;
  using Base = WalkOf<Config>;
  using Base::Base;

  /// A reduction along the row.
  template <class Accumulator>
  struct Reduction : Accumulator {
    template <class Values>
    NORMRUN_INLINE void add(const Position<Index>& at, const Values& values) {
      if (at.inside) this->template add_along<Config::vector>(values, at.count);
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

  /// Gives every thread of the row the whole row's results.
  template <class... Accumulators>
  NORMRUN_INLINE void combine(Reduction<Accumulators>&... reductions) {
    using All = Bundle<Accumulators...>;
    static_assert(sizeof(All) <= Config::bundle_bytes);
    All all;
    all.set(reductions...);
    all = merge_lanes<lesser(Config::walkers, 32)>(all);
    if constexpr (Config::walkers > 32) all = merge_warps(all);
    if constexpr (Config::team != Team::single) all = this->team_.merge(this->cursor_, all);
    all.get(reductions...);
  }

  /// This team's number among those whose partials a later kernel adds up.
  NORMRUN_INLINE Index partial_number() const { return this->cursor_.first_slab(); }

  /// After the last slab: merges the block's rows, and stores this team's partial.
  template <class Accumulator, class Output>
  NORMRUN_INLINE void store_partial(BatchReduction<Accumulator>& reduction, const Output& sink) const {
    const CursorOf<Config>& cursor = this->cursor_;
    const typename Walk<Config>::Slab first_row{cursor.section * cursor.batches, 0, 0, cursor.group == 0, false};
#pragma unroll
    for (int step = 0; step < Config::steps; ++step) {
      if constexpr (Config::groups > 1) merge_groups(reduction.elements[step], cursor.lanes_at(step));
      Pack<decltype(Accumulator::value), Config::vector> totals;
#pragma unroll
      for (int lane = 0; lane < Config::vector; ++lane) totals.lane[lane] = reduction.elements[step][lane].value;
      sink.store(cursor.position(first_row, step, 0), totals);
    }
  }

 private:
  /// Alternating between two buffers saves a second barrier.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator merge_warps(const Accumulator& own) {
    constexpr int warps = Config::walkers / 32;
    auto* const totals = reinterpret_cast<Accumulator*>(shared_memory() + Config::scratch_offset +
                                                        buffer_ * Config::threads / 32 * Config::bundle_bytes);
    buffer_ ^= 1;
    if (this->cursor_.thread % 32 == 0) totals[this->cursor_.thread / 32] = own;
    sync_block();
    return merge_list<warps>(totals + this->cursor_.group * warps);
  }

  /// Leaves the block's totals in the first group. The ring is idle by now, and lends its memory.
  template <class Accumulator>
  NORMRUN_INLINE void merge_groups(Accumulator (&own)[Config::vector], int lanes) const {
    constexpr int groups_a_warp = Config::walkers < 32 ? 32 / Config::walkers : 1;
    auto* const all = reinterpret_cast<Accumulator*>(shared_memory());
    sync_block();
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
#pragma unroll
      for (int distance = Config::walkers; distance < 32; distance *= 2) {
        own[lane].merge(from_lane(own[lane], [=](Word word) { return shuffle_xor(word, distance); }));
      }
      all[lane * Config::threads + this->cursor_.thread] = own[lane];
    }
    sync_block();
    for (int group = groups_a_warp; this->cursor_.group == 0 && group < Config::groups; group += groups_a_warp) {
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane)
        own[lane].merge(all[lane * Config::threads + group * Config::walkers + this->cursor_.thread]);
    }
  }

  int buffer_ = 0;
};

}  // namespace normrun
