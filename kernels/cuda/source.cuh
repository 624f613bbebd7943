// Tensors that a kernel reads.
#pragma once

#include "access.cuh"
#include "position.cuh"

namespace normrun {

/// A tensor that varies along the walk.
template <class Config, class T, Pattern Lies, Keep Kept, class Offset>
class Source {
 public:
  using Index = typename Config::Index;
  static constexpr Keep keep = Kept;

  /// `ring` is the byte offset of its slots. Up to `span` elements, a row's last vector may be copied whole.
  NORMRUN_INLINE Source(const T* base, Offset offset, int ring, Index span)
      : base_(base), offset_(offset), ring_(ring), span_(span) {}

  NORMRUN_INLINE void fetch(const Position<Index>& at) {
    Vector* parts = staged_[index_of(at)];
    if constexpr (Lies == Pattern::scattered) {
      parts[0] = gather(at);
    } else {
      for_each_part(at, true,
                    [&](int part, const T* from, int count) NORMRUN_INLINE { load_vector(parts[part], from, count); });
    }
  }

  NORMRUN_INLINE void request(const Position<Index>& at, int row) {
    // A second part is the first of the next thread, where there is one.
    const bool is_last = thread_index() % neighbours == neighbours - 1 || at.rest <= elements;
    for_each_part(at, is_last, [&](int part, const T* from, int count) NORMRUN_INLINE {
      if (wide_build && (count == elements || (straddles && from + elements <= base_ + span_))) {
        copy_async<Vector::bytes>(slot(row) + part, from);
      } else {
        // The bound tells the compiler that no whole vector comes this way.
        load_vector(slot(row)[part], from, lesser(count, elements - (wide_build ? 1 : 0)));
      }
    });
  }

  /// All threads of a warp must call it together.
  NORMRUN_INLINE void take(const Position<Index>& at, int row) {
    if constexpr (straddles) sync_warp();
#pragma unroll
    for (int part = 0; part < part_count; ++part) staged_[at.slot][part] = slot(row)[part];
    if constexpr (straddles) sync_warp();
  }

  NORMRUN_INLINE auto operator[](const Position<Index>& at) const {
    const Vector* parts = staged_[index_of(at)];
    if constexpr (Lies == Pattern::uniform) {
      return widen(parts[0]).lane[0];
    } else if constexpr (straddles) {
      return widen(window(parts[0], parts[1], shift_of(at)));
    } else {
      return widen(parts[0]);
    }
  }

 private:
  static constexpr int elements = Lies == Pattern::uniform ? 1 : Config::vector;
  /// A shifted vector is cut from the two aligned ones around it.
  static constexpr bool straddles = Lies == Pattern::shifted && wide_build;
  static constexpr int part_count = straddles ? 2 : 1;
  static constexpr int neighbours = Cursor<Config>::neighbours;
  static constexpr bool in_registers = Kept == Keep::slab || Kept == Keep::kernel;
  using Vector = Bits<T, elements>;

  NORMRUN_INLINE static int index_of(const Position<Index>& at) { return in_registers ? at.step : at.slot; }
  NORMRUN_INLINE int shift_of(const Place<Index>& at) const {
    return offset_(Place<Index>{at.batch, 0, 0}) & (elements - 1);
  }

  /// Each run of neighbours has one more slot, for the second part of its last vector.
  NORMRUN_INLINE Vector* slot(int row) const {
    const auto place = [](int thread) { return thread + (straddles ? over(thread, neighbours) : 0); };
    return reinterpret_cast<Vector*>(shared_memory() + ring_) + row * place(Config::threads) + place(thread_index());
  }

  /// The counts stop at the row's end, since the tensor may end there.
  template <class Load>
  NORMRUN_INLINE void for_each_part(const Position<Index>& at, bool takes_second, Load load) const {
    if (!at.inside) return;
    if constexpr (straddles) {
      const T* const start = base_ + (offset_(at) - shift_of(at));
      const int present = at.rest < 2 * elements ? lesser(shift_of(at) + at.rest, 2 * elements) : 2 * elements;
      load(0, start, lesser(present, elements));
      if (takes_second && present > elements) load(1, start + elements, present - elements);
    } else {
      load(0, base_ + offset_(at), lesser(at.count, elements));
    }
  }

  NORMRUN_INLINE Vector gather(const Position<Index>& at) const {
    Vector bits{};
#pragma unroll
    for (int index = 0; index < elements; ++index) {
      if (at.inside && index < at.count) bits.put(index, base_[offset_(Cursor<Config>::place_of(at, index))]);
    }
    return bits;
  }

  const T* base_;
  Offset offset_;
  int ring_;
  Index span_;
  /// Vectors outside the walk hold whatever was here before. Nothing that comes from them is summed or stored.
  Vector staged_[in_registers ? Config::steps : Config::batch][part_count];
};

/// A tensor with one element for each slab, or for each of its columns. It is loaded one slab ahead.
template <class Config, class T, class Offset>
class Parameter {
 public:
  static constexpr Keep keep = Keep::scalar;

  NORMRUN_INLINE Parameter(const T* base, Offset offset) : base_(base), offset_(offset) {}

  NORMRUN_INLINE void prefetch(const Place<typename Config::Index>& place) { next_ = base_[offset_(place)]; }
  NORMRUN_INLINE void advance() { current_ = next_; }
  NORMRUN_INLINE Carrier<T> value() const { return widen_one(current_); }

 private:
  const T* base_;
  Offset offset_;
  T current_;
  T next_;
};

}  // namespace normrun
