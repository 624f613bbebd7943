// What a product kernel multiplies its rows with. A part is one matrix of weights, or a gate's two, with an epilogue.
#pragma once

#include "access.cuh"
#include "accumulators.cuh"
#include "positions.cuh"

namespace normrun {

/// Weights in global memory. `leading` is the distance between their contiguous lines, in elements.
template <class T>
struct Matrix {
  const T* base;
  long long leading;
};

/// Two matrices whose products meet in one epilogue. Even strips are the first one's, and odd strips the second's.
template <class First, class Second>
struct MatrixPair {
  static constexpr int count = 2;
  First first;
  Second second;

  NORMRUN_INLINE auto matrix(int strip, int batch) const {
    return strip % 2 == 0 ? first.matrix(strip, batch) : second.matrix(strip, batch);
  }
  template <class Index>
  NORMRUN_INLINE float convert(int strip, Coordinates<Index> at, float stored) const {
    return strip % 2 == 0 ? first.convert(strip, at, stored) : second.convert(strip, at, stored);
  }
};

/// `Partner` is the distance between two columns that the epilogue swaps, as RoPE does, or 0.
template <int Columns, int Partner, int TileColumns, class Weights, class Epilogue>
struct Part {
  static constexpr int columns = Columns;
  static constexpr int matrices = Weights::count;
  /// The columns of results in one tile.
  static constexpr int width = TileColumns / matrices;
  static constexpr int tiles = (Columns + width - 1) / width;
  static constexpr int partner = Partner;

  Weights weights;
  Epilogue epilogue;

  /// With few rows: the first column of a tile's strip. Partners that are far apart lie in an even strip and the odd
  /// one after it.
  NORMRUN_INLINE static int first_column(int tile, int strip) {
    constexpr int distance = Partner > strip_columns ? Partner : strip_columns;
    const int first = tile * (TileColumns / 2) + strip / 2 * strip_columns;
    return matrices == 2 ? first : first / distance * 2 * distance + first % distance + strip % 2 * distance;
  }
};

/// One element of a product's result, or with many rows a vector that starts there, as an epilogue sees it.
template <class Index, int Partner>
struct Cell {
  Index batch;
  Index row;
  Index column;
  /// The cell's offset in a contiguous result.
  Index offset;
  /// A spare cell repeats the last row or column, and stores nothing.
  bool is_spare;

  NORMRUN_INLINE Coordinates<Index> place() const { return {offset, 0, 0}; }

  /// All lanes of a warp must call it together.
  template <int Distance, class Value>
  NORMRUN_INLINE static Value swap(const Value& value) {
    return from_lane(value, [](Word word) { return shuffle_xor(word, min_of(Partner, strip_columns)); });
  }
};

template <class T, class Index>
NORMRUN_INLINE inline RawVector<T, 8> vector_at(Place<T, Index> place) {
  RawVector<T, 8> bits;
  load_vector(bits, place.address(), 8);
  return bits;
}

/// Calls `action(part, tile)` with the part that a tile belongs to, and its number there. Past the end it does nothing.
template <class Action, class... Parts>
NORMRUN_INLINE inline void with_part(int tile, Action action, const Parts&... parts) {
  ((tile < Parts::tiles ? (action(parts, tile), true) : (tile -= Parts::tiles, false)) || ...);
}

}  // namespace normrun
