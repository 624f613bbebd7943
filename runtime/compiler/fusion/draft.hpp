#pragma once

#include <map>

#include "compiler/fusion/views.hpp"
#include "compiler/region/loop_nest.hpp"
#include "compiler/region/region.hpp"

namespace normrun {

/// A region that may still grow. Its tensors are indexed by digits, which `finish` turns into axes.
struct Draft {
  struct Entry {
    Term term;
    /// The term's access, then its alternatives.
    std::vector<DigitAccess> accesses{};
    /// Of a reduction or a swap, as a set.
    IndexMap reduced{};
  };
  struct Write {
    Store store;
    DigitAccess access;
  };

  /// The shape of the root that opened it; for a reduction, that of its operand.
  Shape shape;
  Capabilities capabilities{};
  std::vector<Entry> entries{};
  std::vector<Write> writes{};
  /// The term of each value that it loads or computes.
  std::map<std::pair<ValueId, IndexMap>, int> terms{};
  /// The same for values that it needs only in part, or padded. The index map is that of the last view's result.
  std::map<std::tuple<ValueId, Views, IndexMap>, int> viewed_terms{};
  /// The digits that its first reduction reduces, as a set.
  IndexMap reduced{};
  bool batch_invariant = false;
  bool in_any_layout = false;

  std::optional<int> partial_count{};
  std::vector<int> nodes{};
  std::vector<int> joined_roots{};
  std::string cut_reason{};
  /// If set, the draft is a placeholder for this library call, and no root joins it.
  std::optional<LibraryCall> call{};

  int add(Entry entry);
  /// Adds a store, and before it a cast if the term does not have the buffer's dtype.
  void write(Store store, DigitAccess access, DType dtype);
  /// The term, cast if necessary to the precision of arithmetic in `dtype`.
  int converted(int term, DType dtype);
  /// An entry of `terms` for this value, under any index map; null if there is none.
  const std::pair<const std::pair<ValueId, IndexMap>, int>* find(ValueId value) const;
};

/// The finest digits that the draft uses, from the outermost in memory to the innermost. Nothing if two tensors split
/// the flat index at places that do not divide each other, as [6, 4] and [4, 6] do.
std::optional<IndexMap> memory_order(const Draft& draft);

/// Turns the draft into a region. Nothing if no loop nest fits it.
std::optional<Region> finish(const Draft& draft);

}  // namespace normrun
