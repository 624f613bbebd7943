// Tensors that a kernel reads.
#pragma once

#include "access.cuh"
#include "stash.cuh"
#include "thread_map.cuh"

namespace normrun {

/// A tensor that varies along the loop. `Offset` gives an offset from `base`, or for a guarded access a `Place`.
template <class Config, class T, AccessPattern Pattern, Storage Stored, class Offset>
class Reader {
 public:
  using Index = typename Config::Index;
  static constexpr Storage storage = Stored;
  static constexpr bool is_guarded = !requires(Offset offset) { offset(Coordinates<Index>{}) + 1; };

  /// `ring` is the byte offset of its slots in shared memory. The tensor spans `span` elements, and a row's last vector
  /// may be copied whole if it stays within them.
  NORMRUN_INLINE Reader(const T* base, Offset offset, int ring, Index span)
      : base_(base), offset_(offset), ring_(ring), span_(span) {}

  NORMRUN_INLINE void fetch(const Position<Index>& at) { load(staged_[index_of(at)], at); }

  /// Under `Storage::ahead`, a vector is loaded one chunk before it is taken.
  NORMRUN_INLINE void fetch_ahead(const Position<Index>& at) { load(&ahead_[at.slot], at); }
  NORMRUN_INLINE void take_ahead(const Position<Index>& at) { staged_[at.slot][0] = ahead_[at.slot]; }

  NORMRUN_INLINE void prefetch(const Position<Index>& at) const {
    if (at.inside) prefetch_l2(place_in(base_, offset_(at)).address());
  }

  NORMRUN_INLINE void request(const Position<Index>& at, int row) {
    // A shifted vector's second part is the next thread's first, so only the last thread of a run copies its own.
    const bool is_last = thread_index() % row_lanes == row_lanes - 1 || at.rest <= elements;
    for_each_part(at, is_last, [&](int part, const T* from, int count) NORMRUN_INLINE {
      if (aligned_build && (count == elements || (is_shifted && from + elements <= base_ + span_))) {
        copy_vector_async(slot(row) + part, from);
      } else {
        // The bound tells the compiler that this path never loads a whole aligned vector.
        load_vector(slot(row)[part], from, min_of(count, elements - (aligned_build ? 1 : 0)));
      }
    });
  }

  /// All threads of a warp must call it together.
  NORMRUN_INLINE void take(const Position<Index>& at, int row) {
    if constexpr (is_shifted) sync_warp();
#pragma unroll
    for (int part = 0; part < part_count; ++part) staged_[at.slot][part] = slot(row)[part];
    if constexpr (is_shifted) sync_warp();
  }

  NORMRUN_INLINE void stash() { stash_.save(slot(0)); }
  NORMRUN_INLINE void unstash() const { stash_.restore(slot(0)); }

  NORMRUN_INLINE auto operator[](const Position<Index>& at) const {
    const Vector* parts = staged_[index_of(at)];
    if constexpr (Pattern == AccessPattern::uniform) {
      return widen(parts[0]).lane[0];
    } else if constexpr (is_shifted) {
      return widen(window(parts[0], parts[1], shift_of(at)));
    } else if constexpr (Pattern == AccessPattern::paired) {
      const auto halves = widen(parts[0]);
      Pack<ComputeType<T>, Config::vector> values;
#pragma unroll
      for (int lane = 0; lane < Config::vector; ++lane) values.lane[lane] = halves.lane[lane / 2];
      return values;
    } else {
      return widen(parts[0]);
    }
  }

 private:
  static constexpr int repeats = Pattern == AccessPattern::paired ? 2 : 1;
  static constexpr int elements = Pattern == AccessPattern::uniform ? 1 : Config::vector / repeats;
  /// A shifted vector is cut from the two aligned ones around it.
  static constexpr bool is_shifted = Pattern == AccessPattern::shifted && aligned_build;
  static constexpr int part_count = is_shifted ? 2 : 1;
  static constexpr int row_lanes = ThreadMap<Config>::row_lanes;
  static constexpr bool in_registers = Stored == Storage::slab_registers || Stored == Storage::kernel_registers;
  using Vector = RawVector<T, elements>;

  NORMRUN_INLINE static int index_of(const Position<Index>& at) { return in_registers ? at.step : at.slot; }
  NORMRUN_INLINE int shift_of(const Coordinates<Index>& at) const {
    return offset_(Coordinates<Index>{at.batch, 0, 0}) & (elements - 1);
  }

  /// For shifted rows, each run of adjacent threads has one extra slot, for the second part of its last vector.
  NORMRUN_INLINE Vector* slot(int row) const {
    const auto place = [](int thread) { return thread + (is_shifted ? unsigned_div(thread, row_lanes) : 0); };
    return reinterpret_cast<Vector*>(shared_memory() + ring_) + row * place(Config::threads) + place(thread_index());
  }

  NORMRUN_INLINE void load(Vector* parts, const Position<Index>& at) const {
    if constexpr (Pattern == AccessPattern::scattered) {
      parts[0] = gather(at);
    } else if constexpr (Pattern == AccessPattern::uniform && is_packed<T>) {
      if (at.inside) parts[0].word[0] = place_in(base_, offset_(at)).element().code;
    } else {
      for_each_part(at, true,
                    [&](int part, const T* from, int count) NORMRUN_INLINE { load_vector(parts[part], from, count); });
    }
  }

  /// Calls `load` for each aligned part of the vector. Counts stop at the row's end, since the tensor may end there.
  template <class Load>
  NORMRUN_INLINE void for_each_part(const Position<Index>& at, bool takes_second, Load load) const {
    if (!at.inside) return;
    if constexpr (is_shifted) {
      const T* const start = base_ + (offset_(at) - shift_of(at));
      const int present = at.rest < 2 * elements ? min_of(shift_of(at) + at.rest, 2 * elements) : 2 * elements;
      load(0, start, min_of(present, elements));
      if (takes_second && present > elements) load(1, start + elements, present - elements);
    } else {
      load(0, place_in(base_, offset_(at)).address(), min_of(at.count / repeats, elements));
    }
  }

  NORMRUN_INLINE Vector gather(const Position<Index>& at) const {
    Vector bits{};
#pragma unroll
    for (int index = 0; index < elements; ++index) {
      if (at.inside && index < at.count)
        bits.put(index, place_in(base_, offset_(ThreadMap<Config>::place_of(at, index))).element());
    }
    return bits;
  }

  const T* base_;
  Offset offset_;
  int ring_;
  Index span_;
  /// Vectors past the loop's end hold stale data. Nothing computed from them is summed or stored.
  Vector staged_[in_registers ? Config::steps : Config::unroll][part_count];
  Vector ahead_[Stored == Storage::ahead ? Config::unroll : 1];
  Stash<Vector, Stored == Storage::shared ? Config::stashed_steps : 0, Config::threads> stash_;
};

/// A tensor with one element for each slab, or for each of its columns. It is loaded one slab ahead.
template <class Config, class T, class Offset>
class Parameter {
 public:
  static constexpr Storage storage = Storage::scalar;

  NORMRUN_INLINE Parameter(const T* base, Offset offset) : base_(base), offset_(offset) {}

  NORMRUN_INLINE void prefetch(const Coordinates<typename Config::Index>& place) {
    next_ = place_in(base_, offset_(place)).element();
  }
  NORMRUN_INLINE void advance() { current_ = next_; }
  NORMRUN_INLINE T element() const { return current_; }
  NORMRUN_INLINE ComputeType<T> value() const { return widen_one(current_); }

 private:
  const T* base_;
  Offset offset_;
  T current_;
  T next_;
};

}  // namespace normrun
