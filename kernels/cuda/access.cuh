// Moves one vector between registers and global memory.
#pragma once

#include "elements.cuh"
#include "launch.cuh"

namespace normrun {

/// The unaligned build of a kernel moves an element at a time, and differs in nothing else: the same thread gets the
/// same elements, and so the same bits.
constexpr bool aligned_build = NORMRUN_ALIGNED;

/// An element in global memory.
template <class T, class Index>
struct Place {
  const T* base;
  Index offset;

  /// Of a vector that starts here.
  NORMRUN_INLINE const T* address() const {
    return base + (is_packed<T> ? offset >> (packing_of<T> == 2 ? 1 : 3) : offset);
  }

  NORMRUN_INLINE T element() const {
    if constexpr (is_packed<T>) {
      return RawVector<T, packing_of<T>>{{address()->code}}.get(offset & (packing_of<T> - 1));
    } else {
      return base[offset];
    }
  }
};

template <class T, class Index>
NORMRUN_INLINE inline Place<T, Index> place_in(const T* base, Index offset) {
  return {base, offset};
}

/// A guarded access names its tensor by itself.
template <class T, class Index>
NORMRUN_INLINE inline Place<T, Index> place_in(const T* /*base*/, Place<T, Index> place) {
  return place;
}

template <class T, class Index>
NORMRUN_INLINE inline Place<T, Index> zeros() {
  return {reinterpret_cast<const T*>(zero_words), 0};
}

template <class Number, class Extent>
NORMRUN_INLINE inline bool is_within(Number number, Extent extent) {
  return number >= 0 && number < extent;
}

/// A packed vector's bytes, as elements that can be moved one by one.
template <class T, int Count>
using BytesOf = RawVector<boolean, RawVector<T, Count>::bytes>;

template <class T, int Count>
NORMRUN_INLINE inline RawVector<T, Count> load_elements(const T* from, int count) {
  RawVector<T, Count> bits{};
#pragma unroll
  for (int index = 0; index < Count; ++index) {
    if (index < count) bits.put(index, from[index]);
  }
  return bits;
}

template <class T, int Count>
constexpr bool is_vectorized = aligned_build && sizeof(T) * Count >= 4;

/// Loads the first `count` 16-bit elements of an aligned vector. Packing single loads would stall on each of them.
template <class T, int Count>
NORMRUN_INLINE inline RawVector<T, Count> load_pairs(const T* from, int count) {
  RawVector<T, Count> bits{};
#pragma unroll
  for (int first = 0; first < Count; first += 2) {
    if (count == first + 1) bits.word[first / 2] = from[first].code;
    if (count > first + 1) load_words<4>(bits.word + first / 2, from + first);
  }
  return bits;
}

/// Loads the first `count` elements of an aligned vector.
template <class T, int Count>
NORMRUN_INLINE inline void load_vector(RawVector<T, Count>& bits, const T* from, int count) {
  if constexpr (is_vectorized<T, Count>) {
    constexpr int piece = min_of(RawVector<T, Count>::bytes, 16);
    if (count >= Count) {
#pragma unroll
      for (int byte = 0; byte < RawVector<T, Count>::bytes; byte += piece) {
        load_words<piece>(bits.word + byte / 4, from + byte / sizeof(T));
      }
      return;
    }
  }
  if constexpr (is_vectorized<T, Count> && sizeof(T) == 2) {
    bits = load_pairs<T, Count>(from, count);
  } else {
    bits = load_elements<T, Count>(from, count);
  }
}

template <class T, int Count>
requires(is_packed<T>) NORMRUN_INLINE inline void load_vector(RawVector<T, Count>& bits, const T* from, int count) {
  BytesOf<T, Count> bytes;
  load_vector(bytes, reinterpret_cast<const boolean*>(from), (count + packing_of<T> - 1) / packing_of<T>);
  bits = bit_cast<RawVector<T, Count>>(bytes);
}

template <bool EvictFirst = false, class T, int Count>
NORMRUN_INLINE inline void store_vector(T* to, const RawVector<T, Count>& bits, int count) {
  if constexpr (is_vectorized<T, Count>) {
    constexpr int piece = min_of(RawVector<T, Count>::bytes, 16);
    if (count >= Count) {
#pragma unroll
      for (int byte = 0; byte < RawVector<T, Count>::bytes; byte += piece) {
        store_words<piece, EvictFirst>(to + byte / sizeof(T), bits.word + byte / 4);
      }
      return;
    }
  }
#pragma unroll
  for (int index = 0; index < Count; ++index) {
    if (index < count) to[index] = bits.get(index);
  }
}

/// The bits of the last byte that are past `count` are unused, and become 0.
template <bool EvictFirst = false, class T, int Count>
requires(is_packed<T>) NORMRUN_INLINE inline void store_vector(T* to, const RawVector<T, Count>& whole, int count) {
  RawVector<T, Count> bits = whole;
  static_assert(Count >= packing_of<T> && RawVector<T, Count>::words == 1);
  if (count < Count) bits.word[0] &= (1U << count * bits_of<T>)-1;
  store_vector<EvictFirst>(reinterpret_cast<boolean*>(to), bit_cast<BytesOf<T, Count>>(bits),
                           (count + packing_of<T> - 1) / packing_of<T>);
}

/// Starts copying a whole vector to shared memory.
template <class T, int Count>
NORMRUN_INLINE inline void copy_vector_async(RawVector<T, Count>* to, const T* from) {
  constexpr int piece = min_of(RawVector<T, Count>::bytes, 16);
#pragma unroll
  for (int byte = 0; byte < RawVector<T, Count>::bytes; byte += piece)
    cp_async<piece>(to->word + byte / 4, from + byte / sizeof(T));
}

/// The vector that starts `skipped` elements into `low` and ends in `high`.
template <class T, int Count>
NORMRUN_INLINE inline RawVector<T, Count> window(const RawVector<T, Count>& low, const RawVector<T, Count>& high,
                                                 int skipped) {
  constexpr int words = RawVector<T, Count>::words;
  const int bytes = skipped * static_cast<int>(sizeof(T));
  Word both[2 * words];
#pragma unroll
  for (int index = 0; index < 2 * words; ++index)
    both[index] = index < words ? low.word[index] : high.word[index % words];
    // Registers cannot be indexed by a variable, so this is a barrel shifter: whole words move in stages of selects.
#pragma unroll
  for (int distance = words / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int index = 0; index < words + distance; ++index)
      both[index] = select((bytes & 4 * distance) != 0, both[index + distance], both[index]);
  }
  RawVector<T, Count> result;
#pragma unroll
  for (int index = 0; index < words; ++index) {
    result.word[index] = sizeof(T) < 4 ? funnel_right(both[index], both[index + 1], 8 * bytes) : both[index];
  }
  return result;
}

}  // namespace normrun
