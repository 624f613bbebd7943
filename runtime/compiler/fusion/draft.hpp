#pragma once

#include <map>

#include "compiler/fusion/index_map.hpp"
#include "compiler/region/loop_nest.hpp"
#include "compiler/region/region.hpp"

namespace normrun {

/// A region that may still grow. Its tensors are indexed by digits, which `finish` turns into axes.
struct Draft {
  struct Entry {
    Term term;
    DigitStrides strides{};  ///< Of a load.
    IndexMap reduced{};      ///< Of a reduction, as a set.
  };
  struct Write {
    Store store;
    DigitStrides strides;
  };

  /// The shape of the work that opened it.
  Shape shape;
  SegmentSupport segments = SegmentSupport::within_warps;
  std::vector<Entry> entries{};
  std::vector<Write> writes{};
  /// The term of each value that it loads or computes.
  std::map<std::pair<ValueId, IndexMap>, int> terms{};
  /// The digits that its first reduction reduces, as a set.
  IndexMap reduced{};
  bool batch_invariant = false;
  bool in_any_layout = false;

  std::optional<int> partial_count{};
  std::vector<int> nodes{};
  std::vector<int> joined_roots{};
  std::string cut_reason{};
  /// If set, the draft only keeps this call's place in the order, and nothing joins it.
  std::optional<LibraryCall> call{};

  int add(Entry entry);
  /// The term in the precision that arithmetic in `dtype` needs.
  int converted(int term, DType dtype);
  /// A index map of the value here and its term, or null.
  const std::pair<const std::pair<ValueId, IndexMap>, int>* find(ValueId value) const;
};

/// The finest digits that the draft uses, from the slowest in memory to the fastest.
/// Nothing if two tensors cut the index at places that do not divide each other.
std::optional<IndexMap> memory_order(const Draft& draft);

/// Nothing if no kernel can run it.
std::optional<Region> finish(const Draft& draft);

}  // namespace normrun
