// Tensors that are contiguous along the loop, in a kernel whose vectors lie along the columns. A thread's run of steps
// and its columns form a tile, which it moves a column at a time and transposes in registers.
#pragma once

#include "access.cuh"
#include "stash.cuh"
#include "thread_map.cuh"

namespace normrun {

/// Each step of a run loads its share of the tile's columns, so it needs as much room as any other reader's.
template <class Config, class T, Storage Stored, class Offset>
class TransposedReader {
 public:
  using Index = typename Config::Index;
  static constexpr Storage storage = Stored;
  static constexpr bool is_guarded = false;

  /// `ring` is the byte offset of its slots in shared memory.
  NORMRUN_INLINE TransposedReader(const T* base, Offset offset, int ring) : base_(base), offset_(offset), ring_(ring) {}

  NORMRUN_INLINE void fetch(const Position<Index>& at) {
    for_each_column(at, [&](int column, const T* from)
                            NORMRUN_INLINE { load_vector(staged_[index_of(at)].columns[column], from, run); });
  }

  NORMRUN_INLINE void request(const Position<Index>& at, int row) {
    for_each_column(at, [&](int column, const T* from) NORMRUN_INLINE {
      if constexpr (aligned_build) {
        copy_vector_async(slot(row)->columns + column, from);
      } else {
        load_vector(slot(row)->columns[column], from, run);
      }
    });
  }

  NORMRUN_INLINE void take(const Position<Index>& at, int row) { staged_[at.slot] = *slot(row); }
  NORMRUN_INLINE void stash() { stash_.save(slot(0)); }
  NORMRUN_INLINE void unstash() const { stash_.restore(slot(0)); }

  /// All steps of the run must be in registers.
  NORMRUN_INLINE auto operator[](const Position<Index>& at) const {
    const int step = index_of(at) % run;
    const Share* const tile = staged_ + (index_of(at) - step);
    Pack<ComputeType<T>, Config::vector> values;
#pragma unroll
    for (int lane = 0; lane < Config::vector; ++lane)
      values.lane[lane] = widen_one(tile[lane / columns_per_step].columns[lane % columns_per_step].get(step));
    return values;
  }

 private:
  static constexpr int run = transposed_steps;
  static constexpr int columns_per_step = Config::vector / run;
  static constexpr bool in_registers = Stored == Storage::slab_registers;
  static_assert(Config::transposes && Config::unroll % run == 0);

  struct alignas(alignof(RawVector<T, Config::vector>)) Share {
    RawVector<T, run> columns[columns_per_step];
  };

  NORMRUN_INLINE static int index_of(const Position<Index>& at) { return in_registers ? at.step : at.slot; }

  NORMRUN_INLINE Share* slot(int row) const {
    return reinterpret_cast<Share*>(shared_memory() + ring_) + row * Config::threads + thread_index();
  }

  template <class Load>
  NORMRUN_INLINE void for_each_column(const Position<Index>& at, Load load) const {
    if (!at.inside) return;
#pragma unroll
    for (int column = 0; column < columns_per_step; ++column)
      load(column, base_ + offset_(ThreadMap<Config>::run_start(at, index_of(at) % run * columns_per_step + column)));
  }

  const T* base_;
  Offset offset_;
  int ring_;
  Share staged_[in_registers ? Config::steps : Config::unroll];
  Stash<Share, Stored == Storage::shared ? Config::stashed_steps : 0, Config::threads> stash_;
};

/// Collects the tile, and stores it at the run's last step.
template <class Config, class T, class Offset>
class TransposedWriter {
 public:
  using Index = typename Config::Index;

  NORMRUN_INLINE TransposedWriter(T* base, Offset offset) : base_(base), offset_(offset) {}

  template <class Values>
  NORMRUN_INLINE void store(const Position<Index>& at, const Values& values) const {
    tile_[at.slot % run] = narrow<T, Config::vector>(values);
    if (at.slot % run != run - 1 || !at.live()) return;
#pragma unroll
    for (int lane = 0; lane < Config::vector; ++lane) {
      RawVector<T, run> column{};
#pragma unroll
      for (int step = 0; step < run; ++step) column.put(step, tile_[step].get(lane));
      store_vector(base_ + offset_(ThreadMap<Config>::run_start(at, lane)), column, run);
    }
  }

 private:
  static constexpr int run = transposed_steps;
  static_assert(Config::transposes && Config::unroll % run == 0);

  T* base_;
  Offset offset_;
  mutable RawVector<T, Config::vector> tile_[run];
};

}  // namespace normrun
