// Full-size tensors of an interleaved walk. A warp moves its piece between global and shared memory as aligned
// vectors, wherever it starts, and its threads take single elements there.
#pragma once

#include "access.cuh"
#include "interleaving.cuh"

namespace normrun {

/// A piece in shared memory, laid out from the start of the cache line in which it begins.
template <class Config, class T>
struct Staged {
  using Index = typename Config::Index;
  using Vector = Bits<T, Config::vector>;
  static constexpr int line = 8 * Config::vector;
  static constexpr int capacity = Config::piece_capacity;
  static_assert(capacity >= 32 * Config::share + line);

  /// `memory` is the byte offset of the block's pieces, of which each warp has one for each stage.
  NORMRUN_INLINE Staged(int memory, int stage, Index offset, int size)
      : elements(reinterpret_cast<T*>(shared_memory() + memory) +
                 (stage * (Config::threads / 32) + over(thread_index(), 32)) * capacity),
        origin(offset & -Index{line}),
        first(static_cast<int>(offset - origin)),
        end(first + size) {}

  /// The constant is added to a pointer: inside one index, it would not reach the instruction's offset.
  NORMRUN_INLINE T& element(const Position<Index>& at, int lane) const {
    T* const own = elements + (first + at.piece.own);
    return own[(at.step * Config::vector + lane) * Cursor<Config>::lane_stride];
  }

  /// Shares out among the warp the vectors that start from `low` on and end by `high`. `action` gets each one's
  /// places in the tensor and here.
  template <class Element, class Action>
  NORMRUN_INLINE void for_each_vector(Element* base, int low, int high, Action action) const {
    const int own = modulo(thread_index(), 32) * Config::vector;
    Element* const global = base + (origin + own);
    Vector* const shared = reinterpret_cast<Vector*>(elements + own);
#pragma unroll
    for (int turn = 0; turn < capacity; turn += 32 * Config::vector) {
      if ((turn != 0 || own >= low) && turn + Config::vector <= high - own)
        action(global + turn, shared[turn / Config::vector]);
    }
  }

  T* elements;
  /// The offset in the tensor of `elements[0]`.
  Index origin;
  int first;
  int end;
};

template <class Config, class T, class Offset>
class PieceSource {
 public:
  using Index = typename Config::Index;
  static constexpr Keep keep = Keep::ring;

  /// `ring` is the byte offset of its stages. The tensor has `span` elements.
  NORMRUN_INLINE PieceSource(const T* base, Offset offset, int ring, Index span)
      : base_(base), offset_(offset), ring_(ring), span_(span) {}

  /// The first step requests the whole piece. All threads of a warp must call it together.
  NORMRUN_INLINE void request(const Position<Index>& at, int row) const {
    if (at.step != 0 || at.piece.size <= 0) return;
    const Staged<Config, T> piece = staged(at, row);
    sync_warp();
    int copied = piece.first;
    if constexpr (wide_build) {
      copied = static_cast<int>(lesser<Index>(piece.end + elements - 1, span_ - piece.origin)) & -elements;
      piece.for_each_vector(base_, piece.first & -elements, copied, [](const T* from, auto& to) NORMRUN_INLINE {
        copy_async<sizeof(T) * elements>(&to, from);
      });
    }
    // Of an aligned tensor, only its very last elements are left.
#pragma unroll(wide_build ? 1 : 8)
    for (int index = copied + modulo(thread_index(), 32); index < piece.end; index += 32)
      piece.elements[index] = base_[piece.origin + index];
  }

  /// All threads of a warp must call it together.
  NORMRUN_INLINE void take(const Position<Index>& at, int row) {
    if (at.step == 0) sync_warp();
#pragma unroll
    for (int lane = 0; lane < elements; ++lane) {
      const bool exists = lane < InterleavedCursor<Config>::lanes_at(at.step);
      values_[at.slot].lane[lane] = exists ? widen_one(staged(at, row).element(at, lane)) : 0;
    }
  }

  NORMRUN_INLINE auto operator[](const Position<Index>& at) const { return values_[at.slot]; }

 private:
  static constexpr int elements = Config::vector;

  NORMRUN_INLINE Staged<Config, T> staged(const Position<Index>& at, int row) const {
    return {ring_, over(row - at.step, Config::steps), offset_(at.piece.start), at.piece.size};
  }

  const T* base_;
  Offset offset_;
  int ring_;
  Index span_;
  /// Lanes outside the walk hold whatever lay in shared memory. Nothing that comes from them is summed or stored.
  Pack<Carrier<T>, elements> values_[Config::batch];
};

template <class Config, class T, class Offset>
class PieceSink {
 public:
  using Index = typename Config::Index;

  /// `memory` is the byte offset of its pieces.
  NORMRUN_INLINE PieceSink(T* base, Offset offset, int memory) : base_(base), offset_(offset), memory_(memory) {}

  /// The last step writes the whole piece. All threads of a warp must call it together.
  template <class Values>
  NORMRUN_INLINE void store(const Position<Index>& at, const Values& values) const {
    const Staged<Config, T> piece(memory_, 0, offset_(at.piece.start), at.piece.size);
    const Bits<T, elements> bits = narrow<T, elements>(values);
    if (at.step == 0) sync_warp();
#pragma unroll
    for (int lane = 0; lane < InterleavedCursor<Config>::lanes_at(at.step); ++lane) {
      // Past its row's end, a thread would write into the next row, if the piece has one.
      if (Config::walkers >= 32 || (at.inside && lane < at.count)) piece.element(at, lane) = bits.get(lane);
    }
    if (at.step + 1 == Config::steps && at.piece.size > 0) write(piece);
  }

 private:
  static constexpr int elements = Config::vector;

  /// The few elements before the first whole vector and after the last take a thread each.
  NORMRUN_INLINE void write(const Staged<Config, T>& piece) const {
    sync_warp();
    piece.for_each_vector(base_, piece.first, piece.end,
                          [](T* to, auto bits) NORMRUN_INLINE { store_vector<Config::loops>(to, bits, elements); });
    const int edge = modulo(thread_index(), 32);
    const int head = -piece.first & (elements - 1);
    const int index = edge < head ? piece.first + edge : (piece.end & -elements) + edge - head;
    if (index < piece.end && (edge < head || index >= piece.first + head))
      base_[piece.origin + index] = piece.elements[index];
  }

  T* base_;
  Offset offset_;
  int memory_;
};

}  // namespace normrun
