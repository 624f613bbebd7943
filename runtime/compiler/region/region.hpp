#pragma once

#include "compiler/region/access.hpp"
#include "compiler/region/library_call.hpp"
#include "program/program.hpp"

namespace normrun {

/// Bit i stands for axis i of a region.
using AxisSet = std::uint64_t;

constexpr bool has_axis(AxisSet set, int axis) { return (set >> axis & 1) != 0; }
inline AxisSet axis_set(const std::vector<int>& axes) {
  AxisSet set = 0;
  for (const int axis : axes) set |= AxisSet{1} << axis;
  return set;
}

/// Memory that regions read and write: a binding's, or a piece of the workspace.
struct Buffer {
  std::optional<int> binding;
  DType dtype;
  /// For a piece of the workspace.
  Size elements{};
  ValueId value = -1;
  /// The graph's name for its tensor, if it has one.
  std::string name{};
};

/// The axes along which the address or a guard varies.
AxisSet axes_of(const Access& access);

/// Which elements a reduction takes together.
enum class ReductionScope {
  slab,     ///< The region's reduced axes. Later passes may read the result.
  column,   ///< One column of a slab that folds several: a channel, where the slab's reduction is by group.
  fold,     ///< A per-column value across the columns of a group, as channel sums by group. It needs no pass.
  segment,  ///< A few neighbours in a row. The same pass may read the result.
  batch,    ///< All slabs. Each team stores one partial, and a later kernel adds them up.
};

/// How likely a tensor is to grow with the number of rows, least first. `lone_row` is one whose shape begins with a 1.
enum class RowHint { parameter, vector, lone_row };

/// One value in a region. It is computed once for each position along the `axes` on which it varies.
struct Term {
  enum class Kind {
    load,
    host,
    constant,
    size,
    pointwise,
    cast,
    reduce,
    inside,      ///< 1 where the guards of `access` hold.
    coordinate,  ///< The offset that `access` gives, as an int64; 0 where its guards fail.
    random,      ///< Of a seed and an offset: 1 where the Philox word at `access` is at least `number`.
    swap,        ///< The operand at the other index of the axis `reduced`, whose extent is 2.
  };

  Kind kind;
  /// The dtype whose values it holds; arithmetic carries it in `carrier_of(dtype)`.
  DType dtype;
  std::vector<int> operands{};
  AxisSet axes = 0;
  /// Names for generated code: its role, such as "mean", and the graph's name for it if it has one.
  std::string label{};
  std::string tensor{};

  Access access{};
  /// For a load from a concat: the other parts. The guards of at most one hold.
  std::vector<Access> alternatives{};
  RowHint row_hint = RowHint::vector;
  int binding = -1;
  Number number{};
  Size size{};
  Pointwise function{};
  Reduction reduction{};
  ReductionScope scope = ReductionScope::slab;
  AxisSet reduced = 0;
  /// For a fold: the reduced axes that it really adds up. Its operand does not vary along the other reduced axes.
  AxisSet folded = 0;

  bool has_access() const { return kind == Kind::load || (kind >= Kind::inside && kind <= Kind::random); }
  /// Its result is a predicate, and fills no registers as its int64 operands do.
  bool compares_integers() const {
    return kind == Kind::pointwise && dtype == DType::int64 &&
           (function == Pointwise::eq || function == Pointwise::gt || function == Pointwise::ge);
  }
  bool is_affine_load() const { return kind == Kind::load && access.is_affine() && alternatives.empty(); }
};

void for_each_access(auto& term, auto visit) {
  if (!term.has_access()) return;
  visit(term.access);
  for (auto& alternative : term.alternatives) visit(alternative);
}

struct Store {
  int term;
  Access access;
  /// The axes along which the stored tensor varies.
  AxisSet axes = 0;
  /// For a reduction over the batch: the distance between two partials.
  Size partial_stride = 0;
  /// It overwrites an input that the region reads.
  bool in_place = false;
  /// Whether it has a say in the loop nest. A store that is added after the nest was chosen has none.
  bool shapes_nest = true;
  /// It writes only a part of its buffer.
  bool is_piece = false;
  /// The piece shares sectors of memory with others. All of them are written in the last pass, and merge in the cache.
  bool shares_sectors = false;
  /// It overwrites a scalar that all blocks read, as dropout's offset. So it waits until all of them have finished.
  bool waits_for_grid = false;
};

/// A region's axes as three coordinates. A slab is one batch index and a run of columns, and each pass loops over it
/// once. Without columns, vectors lie along the loop; with them, along the columns.
struct LoopNest {
  std::vector<int> batch;
  std::vector<int> loop;
  std::vector<int> columns;
  /// Elements in one access.
  int vector = 1;
  /// Columns are [outer_fold, kept, inner_fold], and the folds are reduced along with the loop.
  int outer_fold = 1;
  int inner_fold = 1;
  /// How many leading batch axes a reduction over the batch keeps. Each index along them is one section.
  int section_axes = 0;
  /// The longest segment that is reduced or whose halves are swapped, in elements.
  int segment = 1;

  bool has_columns() const { return !columns.empty(); }
  const std::vector<int>& vector_axes() const { return has_columns() ? columns : loop; }
};

/// The work of one kernel.
struct Region {
  /// In memory order, outermost first.
  Shape extents;
  AxisSet reduced = 0;
  LoopNest nest;
  /// Operands come before their readers.
  std::vector<Term> terms;
  std::vector<Store> stores;
  bool batch_invariant = false;
  /// It only packs a tensor, in a loop nest that gives each byte to one thread.
  bool packs = false;
  /// The symbol that counts the partials of its reductions over the batch. The back end sets its value.
  std::optional<int> partial_count;

  std::vector<int> nodes;
  /// The full-size roots that joined it after the one that opened it. These are the places where it could be cut.
  std::vector<int> joined_roots;
  /// Why it is not part of an earlier region.
  std::string cut_reason;

  AxisSet all_axes() const { return (AxisSet{1} << extents.size()) - 1; }
  /// The axes along which a tensor must vary to count as full-size.
  bool is_full(AxisSet axes) const { return axes == all_axes(); }
  bool varies_along_loop(AxisSet axes) const { return (axes & axis_set(nest.loop)) != 0; }
};

/// The distance along the loop between the two elements that a swap exchanges.
Size swap_distance(const Region& region, const Term& swap);
/// The swap's own axis, and all that lie inside it.
inline AxisSet swapped_axes(const Region& region, const Term& swap) { return region.all_axes() & ~(swap.reduced - 1); }

using Stage = std::variant<Region, LibraryCall>;

/// The buffers that a stage reads, and those that it writes, each listed once.
std::vector<int> reads_of(const Stage& stage);
std::vector<int> writes_of(const Stage& stage);

/// A program as kernels and library calls, in an order in which they may run.
struct Fusion {
  std::vector<Buffer> buffers;
  std::vector<Stage> stages;
  /// The program's symbols, then the regions' partial counts.
  int symbol_count = 0;
};

/// Divides a region's work into passes over a slab. A term that needs a slab's reduction waits for the next pass.
struct Passes {
  explicit Passes(const Region& region);

  /// The first pass in which each term is known.
  std::vector<int> ready;
  /// For each pass: the reductions that it feeds, the stores that it makes and all terms that it reads.
  struct Pass {
    std::vector<int> reductions;
    std::vector<int> stores;
    std::vector<bool> reads;
  };
  std::vector<Pass> passes;
};

/// The reduction whose accumulator holds this one's result. A mean and a variance of one term over the same axes share
/// one Welford accumulator, that of whichever comes first.
int accumulator_of(const Region& region, int reduction);

/// Whether the region has no term that depends on an element's position or on its neighbours, and no guard.
bool is_plain_arithmetic(const Region& region);

/// By term: whether it is one of `terms`, or an operand of one at any depth. It does not look behind reductions.
std::vector<bool> terms_behind(const Region& region, const std::vector<int>& terms);

/// Whether a term is computed for each step of a pass, rather than once a slab.
bool varies_in_loop(const Region& region, int term);
Size extent_along(const Region& region, AxisSet axes);
/// The bytes that a region reads and writes, each tensor counted once.
std::int64_t bytes_moved(const Region& region, const std::vector<Buffer>& buffers, SymbolValues sizes);

}  // namespace normrun
