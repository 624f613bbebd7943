// Moves one vector between registers and global memory.
#pragma once

#include "elements.cuh"

namespace normrun {

/// Each kernel is built twice. The second build serves pointers that are not aligned to a vector, an element at a
/// time, and differs in nothing else: the same thread gets the same elements, and so the same bits.
constexpr bool wide_build = NORMRUN_ALIGNED;

/// How neighbours in a vector lie in memory.
enum class Pattern {
  aligned,    ///< Side by side, starting at a multiple of the vector's size.
  shifted,    ///< Side by side, starting anywhere.
  uniform,    ///< They are one element.
  scattered,  ///< Anywhere.
};

/// Where a tensor's vectors stay between the passes that read them.
enum class Keep {
  nowhere,  ///< Each pass loads them again.
  slab,     ///< In registers, loaded when the slab begins.
  kernel,   ///< In registers, loaded once: they are the same for all slabs.
  ring,     ///< In shared memory, requested some slabs ahead. A warp reads only its own slots, so no barrier is needed.
  scalar,   ///< Not a source but a `Parameter`.
};

template <class T, int Count>
NORMRUN_INLINE inline Bits<T, Count> load_elements(const T* from, int count) {
  Bits<T, Count> bits{};
#pragma unroll
  for (int index = 0; index < Count; ++index) {
    if (index < count) bits.put(index, from[index]);
  }
  return bits;
}

template <class T, int Count>
constexpr bool moves_whole = wide_build && sizeof(T) * Count >= 4;

/// The first `count` 16-bit elements of an aligned vector. Joining single elements would wait for each to arrive.
template <class T, int Count>
NORMRUN_INLINE inline Bits<T, Count> load_pairs(const T* from, int count) {
  Bits<T, Count> bits{};
#pragma unroll
  for (int first = 0; first < Count; first += 2) {
    if (count == first + 1) bits.word[first / 2] = from[first].code;
    if (count > first + 1) load_words<4>(bits.word + first / 2, from + first);
  }
  return bits;
}

/// Loads the first `count` elements of an aligned vector.
template <class T, int Count>
NORMRUN_INLINE inline void load_vector(Bits<T, Count>& bits, const T* from, int count) {
  if constexpr (moves_whole<T, Count>) {
    constexpr int piece = lesser(Bits<T, Count>::bytes, 16);
    if (count >= Count) {
#pragma unroll
      for (int byte = 0; byte < Bits<T, Count>::bytes; byte += piece) {
        load_words<piece>(bits.word + byte / 4, from + byte / sizeof(T));
      }
      return;
    }
  }
  if constexpr (moves_whole<T, Count> && sizeof(T) == 2) {
    bits = load_pairs<T, Count>(from, count);
  } else {
    bits = load_elements<T, Count>(from, count);
  }
}

template <bool Fleeting = false, class T, int Count>
NORMRUN_INLINE inline void store_vector(T* to, const Bits<T, Count>& bits, int count) {
  if constexpr (moves_whole<T, Count>) {
    constexpr int piece = lesser(Bits<T, Count>::bytes, 16);
    if (count >= Count) {
#pragma unroll
      for (int byte = 0; byte < Bits<T, Count>::bytes; byte += piece) {
        store_words<piece, Fleeting>(to + byte / sizeof(T), bits.word + byte / 4);
      }
      return;
    }
  }
#pragma unroll
  for (int index = 0; index < Count; ++index) {
    if (index < count) to[index] = bits.get(index);
  }
}

/// The vector that starts `skipped` elements into `low` and ends in `high`.
template <class T, int Count>
NORMRUN_INLINE inline Bits<T, Count> window(const Bits<T, Count>& low, const Bits<T, Count>& high, int skipped) {
  constexpr int words = Bits<T, Count>::words;
  const int bytes = skipped * static_cast<int>(sizeof(T));
  Word both[2 * words];
#pragma unroll
  for (int index = 0; index < 2 * words; ++index)
    both[index] = index < words ? low.word[index] : high.word[index % words];
    // Registers cannot be indexed by a variable, so whole words move in stages of selects.
#pragma unroll
  for (int distance = words / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int index = 0; index < words + distance; ++index)
      both[index] = choose((bytes & 4 * distance) != 0, both[index + distance], both[index]);
  }
  Bits<T, Count> result;
#pragma unroll
  for (int index = 0; index < words; ++index) {
    result.word[index] = sizeof(T) < 4 ? funnel_right(both[index], both[index + 1], 8 * bytes) : both[index];
  }
  return result;
}

}  // namespace normrun
