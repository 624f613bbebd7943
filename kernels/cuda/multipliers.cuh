// A warp's products of a few rows with strips of 8 columns of weights.
//
// The four lanes 4g to 4g + 3 hold column g of each strip, each with its own chunk: 16 bytes along the depth. A sum
// does not depend on the order of its depth, so the chunks are used as they lie in memory.
#pragma once

#include "elements.cuh"
#include "launch.cuh"

namespace normrun {

template <class T>
using Chunk = RawVector<T, 16 / sizeof(T)>;

/// For 16-bit operands. Two strips are the 16 rows of an mma's first operand, and 8 rows of `a` its columns.
template <class T, int Rows, int Strips>
class TensorCoreMultiplier {
 public:
  /// `chunk_of(row)` gives this lane's chunk of a row of `a`. All lanes of a warp must call it together.
  template <class ChunkOf>
  NORMRUN_INLINE void add(const Chunk<T> (&weights)[Strips], ChunkOf chunk_of) {
#pragma unroll
    for (int group = 0; group < groups; ++group) {
      const Chunk<T> row = chunk_of(min_of(8 * group + lane_ / 4, Rows - 1));
#pragma unroll
      for (int pair = 0; pair < Strips / 2; ++pair) {
        const Word* const low = weights[2 * pair].word;
        const Word* const high = weights[2 * pair + 1].word;
#pragma unroll
        for (int word = 0; word < 4; word += 2) {
          mma<same_type<T, bfloat16>>(sums_[group][pair], {low[word], high[word], low[word + 1], high[word + 1]},
                                      {row.word[word], row.word[word + 1]});
        }
      }
    }
  }

  /// Calls `put(row, place, sum)` once in the warp for each row and each of the strips' columns.
  template <class Put>
  NORMRUN_INLINE void finish(Put put) const {
#pragma unroll
    for (int group = 0; group < groups; ++group) {
#pragma unroll
      for (int index = 0; index < 2 * Strips; ++index) {
        const int row = 8 * group + lane_ % 4 * 2 + index % 2;
        if (row < Rows) put(row, index / 2 * strip_columns + lane_ / 4, sums_[group][index / 4][index % 4]);
      }
    }
  }

 private:
  static constexpr int groups = (Rows + 7) / 8;

  const int lane_ = thread_index() % 32;
  float sums_[groups][Strips / 2][4] = {};
};

/// For float32, which tensor cores would round to TF32. It has the methods of `TensorCoreMultiplier`.
template <int Rows, int Strips>
class FmaMultiplier {
 public:
  template <class ChunkOf>
  NORMRUN_INLINE void add(const Chunk<float> (&weights)[Strips], ChunkOf chunk_of) {
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const Chunk<float> values = chunk_of(row);
#pragma unroll
      for (int index = 0; index < 4 * Strips; ++index) {
        float& sum = sums_[row][index % Strips];
        sum = ::fma(weights[index % Strips].get(index / Strips), values.get(index / Strips), sum);
      }
    }
  }

  template <class Put>
  NORMRUN_INLINE void finish(Put put) const {
#pragma unroll
    for (int index = 0; index < Rows * Strips; ++index) {
      float sum = sums_[index / Strips][index % Strips];
      sum += bit_cast<float>(shuffle_xor(bit_cast<Word>(sum), 1));
      sum += bit_cast<float>(shuffle_xor(bit_cast<Word>(sum), 2));
      if (lane_ % 4 == 0) put(index / Strips, index % Strips * strip_columns + lane_ / 4, sum);
    }
  }

 private:
  const int lane_ = thread_index() % 32;
  float sums_[Rows][Strips] = {};
};

template <class T, int Rows, int Strips>
using Multiplier =
    typename Conditional<same_type<T, float>, FmaMultiplier<Rows, Strips>, TensorCoreMultiplier<T, Rows, Strips>>::Type;

}  // namespace normrun
