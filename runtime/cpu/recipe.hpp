#pragma once

#include "compiler/region/region.hpp"
#include "cpu/routine.hpp"

namespace normrun::cpu {

/// What one stream of a sweep goes over.
struct Operand {
  enum class Kind {
    load,     ///< The tensor that the term `index` loads.
    store,    ///< The tensor of the store `index`.
    array,    ///< The values of the term `index` in this tile.
    totals,   ///< Those of the reduction `index`.
    column,   ///< The running value of each column, for the reduction `index`...
    squares,  ///< ...and its squared deviations.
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

/// One routine over the elements that a set of axes has in a tile.
struct Sweep {
  AxisSet axes;
  /// It runs after this many rounds of reductions.
  int level;
  /// The axes that its lines lie along: the columns, or else its last.
  std::vector<int> line{};
  bool is_float64 = false;
  Routine routine{};
  std::vector<Operand> operands{};

  /// Those that it takes totals for: one for each accumulator.
  std::vector<int> reductions{};
};

/// A region as sweeps. Terms that vary along all axes are computed by each sweep that needs them, unless they are
/// costly. The others are computed once a tile, by a sweep over their own axes, into small arrays.
struct Recipe {
  Recipe(Region whole, SymbolValues largest);

  /// With the columns counted as one axis: all of them, or none.
  AxisSet widened(AxisSet axes) const { return (axes & columns) != 0 ? axes | columns : axes; }
  AxisSet axes_of(int term) const { return is_read_once[term] ? region.all_axes() : widened(region.terms[term].axes); }

  Region region;
  AxisSet columns = 0;
  std::vector<int> levels;
  /// By term: it has an array.
  std::vector<bool> is_kept;
  /// By term: it loads a parameter of a single row, for which an array would only be a detour.
  std::vector<bool> is_read_once;
  std::vector<Sweep> sweeps;
};

/// Whether a term is one number that is known before the region runs.
inline bool is_given(const Term& term) {
  return term.kind == Term::Kind::constant || term.kind == Term::Kind::size || term.kind == Term::Kind::host;
}

}  // namespace normrun::cpu
