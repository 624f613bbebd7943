#pragma once

#include "cpu/tiling.hpp"

/// The float64 totals of a tile's reductions.
namespace normrun::cpu {

void clear_totals(Reduction reduction, std::span<Total> totals);

/// One line's worth of running values in a sweep's precision.
struct ColumnValues {
  std::byte* values;
  std::byte* squares;
  bool is_float64;
};

void clear_columns(Reduction reduction, const ColumnValues& columns, std::int64_t width);
/// Merges what `lines` lines left in the columns into one total for each.
void merge_columns(Reduction reduction, const ColumnValues& columns, std::int64_t lines, std::span<Total> totals);

/// Merges the pieces, then the folds, and writes the array of each term that comes from this accumulator.
/// `width` counts the tile's columns.
void finish_totals(const Recipe& recipe, const Tiling& tiling, int accumulator, std::byte* scratch, std::int64_t width);

}  // namespace normrun::cpu
