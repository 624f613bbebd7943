#pragma once

#include "cpu/tiling.hpp"

/// The float64 accumulators of a tile's reductions.
namespace normrun::cpu {

void clear_accumulators(const Term& term, std::span<Accumulator> accumulators);

/// The running values of a vertical reduction, one for each column, in the loop's precision.
struct ColumnValues {
  std::byte* values;
  std::byte* squares;
  bool is_float64;
};

void clear_columns(const Term& term, const ColumnValues& columns, std::int64_t width);
/// Merges the running values of `lines` lines into each column's accumulator.
void merge_columns(const Term& term, const ColumnValues& columns, std::int64_t lines,
                   std::span<Accumulator> accumulators);

/// Merges the chunks, then the columns that fold into one result, and writes the array of each term that comes from
/// this accumulator. `width` counts the tile's columns.
void finish_accumulators(const TileProgram& program, const Tiling& tiling, int accumulator, std::byte* scratch,
                         std::int64_t width);

}  // namespace normrun::cpu
