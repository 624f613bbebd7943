// Kernels whose vectors lie across the kept axes: NHWC channel norms, small NCHW planes, column sums.
// Between passes each column belongs to one thread, which computes its statistics and hands them to the others.
#pragma once

#include "staging.cuh"

namespace normrun {

template <class Config>
class Channels : public LoopOf<Config> {
 public:
  using Index = typename Config::Index;
  using Base = LoopOf<Config>;
  using Base::Base;

  /// One accumulator for each column of the thread's vector. After `all_reduce`, the base class holds the total of the
  /// column that this thread owns.
  template <class Accumulator>
  struct Reduction : Accumulator {
    Accumulator columns[Config::vector];

    template <class Values>
    NORMRUN_INLINE void add(const Position<Index>& at, const Values& values) {
      if (at.inside) Accumulator::add_across(columns, values);
    }
  };

  template <class... Accumulators>
  NORMRUN_INLINE void all_reduce(Reduction<Accumulators>&... reductions) {
    using All = AccumulatorTuple<Accumulators...>;
    static_assert(sizeof(All) <= Config::accumulator_bytes);
    const ThreadMap<Config>& map = this->map_;
    All own[Config::vector];
#pragma unroll
    for (int element = 0; element < Config::vector; ++element) own[element].set(reductions.columns[element]...);
    const int row = shares_warps ? map.thread / 32 : map.reduce_thread;
    sync_block();
    report_warp(own, scratch<All>() + row * width + map.column_thread, shares_warps || row < rows);
    sync_block();
    All total{};
    if (owns())
      total = merge_strided<rows, width>(scratch<All>() + map.thread % Config::vector * Config::column_threads +
                                         map.thread / Config::vector);
    if constexpr (Config::team != Team::block) total = this->team_.merge_columns(map, total);
    fold_columns<Config::outer_fold, width / Config::outer_fold>(total).get(reductions...);
  }

  /// After `all_reduce`: merges the neighbouring columns that make up one group or plane.
  template <class... Accumulators>
  NORMRUN_INLINE void fold(Reduction<Accumulators>&... reductions) const {
    constexpr int first = balanced_factor(Config::inner_fold);
    AccumulatorTuple<Accumulators...> all;
    all.set(reductions...);
    fold_columns<Config::inner_fold / first, first>(fold_columns<first, 1>(all)).get(reductions...);
  }

  /// Reduces a value that each column's owner has computed, over the columns of its group.
  template <class Accumulator, class T>
  NORMRUN_INLINE T fold_value(T own) const {
    constexpr int first = balanced_factor(Config::inner_fold);
    return fold_columns<Config::inner_fold / first, first>(fold_columns<first, 1>(Accumulator{own})).value;
  }

  /// Broadcasts each column's value from its owner to the threads whose vectors hold that column.
  template <class T>
  NORMRUN_INLINE Pack<T, Config::vector> broadcast(T own) {
    T* const values =
        reinterpret_cast<T*>(shared_memory() + Config::broadcast_offset + buffer_ * width * sizeof(double));
    buffer_ ^= 1;
    if (owns()) values[this->map_.thread] = own;
    sync_block();
    Pack<T, Config::vector> pack;
#pragma unroll
    for (int element = 0; element < Config::vector; ++element)
      pack.lane[element] = values[this->map_.column_thread * Config::vector + element];
    return pack;
  }

 private:
  static constexpr int width = ThreadMap<Config>::width;
  static constexpr bool shares_warps = Config::column_threads <= 32;
  static constexpr int rows = shares_warps ? Config::threads / 32 : Config::reduce_threads;
  /// The lanes of a warp that hold each column a power of two times. The other lanes hand their values to these.
  static constexpr int halving_lanes = Config::column_threads * next_power_of_two(16 / Config::column_threads + 1);
  static_assert(Config::vector == next_power_of_two(Config::vector));

  NORMRUN_INLINE bool owns() const { return this->map_.thread < width; }

  template <class T>
  NORMRUN_INLINE static T* scratch() {
    return reinterpret_cast<T*>(shared_memory() + Config::scratch_offset);
  }

  /// A factor of `count` near its square root, to split a long fold into two short ones.
  static constexpr int balanced_factor(int count) {
    int best = 1;
    for (int factor = 2; count > 16 && factor * factor <= count; ++factor) best = count % factor == 0 ? factor : best;
    return best;
  }

  /// Merges the lanes of a warp that have the same columns, and writes each column's total to `report`.
  template <class Accumulator>
  NORMRUN_INLINE void report_warp(Accumulator* own, Accumulator* report, bool reports) const {
    const int lane = this->map_.thread % 32;
    if constexpr (halving_lanes < 32) {
#pragma unroll
      for (int element = 0; element < Config::vector; ++element) {
        const Accumulator other =
            from_lane(own[element], [=](Word word) { return shuffle(word, lane + halving_lanes); });
        own[element].merge(either(lane + halving_lanes < 32, other, Accumulator{}));
      }
    }
    report_halves<Config::vector, Config::column_threads>(own, report, reports && lane < halving_lanes);
  }

  /// Two lanes that lie `Distance` apart have the same `Count` columns, and each takes over one half of them.
  template <int Count, int Distance, class Accumulator>
  NORMRUN_INLINE void report_halves(Accumulator* own, Accumulator* report, bool reports) const {
    if constexpr (Distance == halving_lanes) {
#pragma unroll
      for (int element = 0; element < Count; ++element) {
        if (reports) report[element * Config::column_threads] = own[element];
      }
    } else {
      constexpr int kept = (Count + 1) / 2;
      constexpr int upper_start = Count - kept;
      const int lane = this->map_.thread % 32;
      const bool is_upper = unsigned_div(lane, Distance) % 2 != 0;
      const int partner = is_upper ? lane - Distance : lane + Distance;
#pragma unroll
      for (int element = 0; element < kept; ++element) {
        const Accumulator given = either(is_upper, own[element], own[upper_start + element]);
        own[element] = either(is_upper, own[upper_start + element], own[element]);
        own[element].merge(from_lane(given, [=](Word word) { return shuffle(word, partner); }));
      }
      report_halves<kept, 2 * Distance>(own, report + (is_upper ? upper_start * Config::column_threads : 0),
                                        reports && (Count > 1 || !is_upper));
    }
  }

  /// Merges each `Count` columns that lie `Stride` apart, for all of their owners.
  template <int Count, int Stride, class Accumulator>
  NORMRUN_INLINE Accumulator fold_columns(const Accumulator& own) const {
    if constexpr (Count == 1) return own;
    const int column = this->map_.thread;
    sync_block();
    if (owns()) scratch<Accumulator>()[column] = own;
    sync_block();
    return owns() ? merge_strided<Count, Stride>(scratch<Accumulator>() + column - column / Stride % Count * Stride)
                  : own;
  }

  int buffer_ = 0;
};

}  // namespace normrun
