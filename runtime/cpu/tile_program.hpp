#pragma once

#include "compiler/region/region.hpp"
#include "cpu/chain.hpp"

namespace normrun::cpu {

/// What one stream of a tile loop reads or writes.
struct Operand {
  enum class Kind {
    load,          ///< The tensor that the term `index` loads.
    store,         ///< The tensor of the store `index`.
    array,         ///< The values of the term `index` in this tile.
    accumulators,  ///< The `Accumulator`s of the horizontal reduction `index`.
    column,        ///< The running value of each column, for the vertical reduction `index`.
    squares,       ///< The sum of squared deviations of each column, for the same.
  };

  Kind kind;
  int index;
  /// In memory, and in the stream's slot.
  DType dtype;
  DType staged;
  Stream::Kind access;
  bool reads;
  bool writes;
};

/// Loops over some axes of a tile, with a chain of microkernels as the body.
struct TileLoop {
  AxisSet axes;
  /// How many dependent reductions finish before it runs.
  int pass;
  /// The axes of the innermost, vectorized loop: the program's joined axes, or else the loop's last axis.
  std::vector<int> line{};
  bool is_float64 = false;
  Chain chain{};
  std::vector<Operand> operands{};

  /// The reductions that it accumulates. A mean and a variance that share an accumulator count once.
  std::vector<int> reductions{};
};

/// The tile loops that compute one tile of a region. A term that varies along all axes is recomputed by each loop that
/// needs it, unless it is costly. Any other is hoisted: a loop over its own axes writes it to a small array.
struct TileProgram {
  TileProgram(Region whole, SymbolValues largest);

  /// Adds all joined axes if `axes` has any, since a line spans them all.
  AxisSet widened(AxisSet axes) const { return (axes & joined) != 0 ? axes | joined : axes; }
  AxisSet axes_of(int term) const { return is_read_once[term] ? region.all_axes() : widened(region.terms[term].axes); }

  Region region;
  AxisSet columns = 0;
  /// The axes within which the region's swaps move elements. Neither a tile nor a strip may cut them.
  AxisSet swapped = 0;
  /// The axes that one line spans together: the columns, or the swapped axes.
  AxisSet joined = 0;
  std::vector<int> passes;
  /// By term: it has an array in scratch memory.
  std::vector<bool> is_materialized;
  /// By term: it loads a parameter of a region with one row, so hoisting it would save nothing.
  std::vector<bool> is_read_once;
  std::vector<TileLoop> loops;
};

/// Whether a term is one number that is known before the region runs.
inline bool is_known_scalar(const Term& term) {
  return term.kind == Term::Kind::constant || term.kind == Term::Kind::size || term.kind == Term::Kind::host;
}

}  // namespace normrun::cpu
