#pragma once

#include "compiler/fusion/locator.hpp"

namespace normrun {

/// Inlines a root's expression into a draft, down to the values that it loads or that the draft already has. Slices,
/// pads and lookups sink through the arithmetic, and end up in the loads.
class ProducerInliner {
 public:
  /// `position` is the draft's place in the order of execution.
  ProducerInliner(FusionState& state, Draft& draft, int position)
      : state_(state), draft_(draft), locator_(state, position), position_(position) {}

  /// The term of the value as seen through `views`, or nothing with `obstacle` set.
  std::optional<int> inline_value(ValueId value, const IndexMap& index_map, const Views& views = {});

  std::string obstacle() const { return locator_.obstacle->reason; }
  /// Storing it in memory first may remove the obstacle, or let the draft find a loop nest.
  std::optional<ValueId> to_materialize() const;
  std::vector<ValueId> computed() const;
  /// The concats that became swaps.
  const std::vector<ValueId>& swaps() const { return swaps_; }
  /// The latest draft from whose results anything was loaded.
  int latest_writer() const { return locator_.latest_writer; }

 private:
  std::optional<IndexMap> without_views(ValueId value, const IndexMap& index_map, const Views& views) const;
  std::optional<int> term_for(ValueId value, const IndexMap& index_map, const Views& views);
  int leaf(const Instruction& instruction);
  std::optional<int> load(ValueId value, const IndexMap& index_map, const std::vector<Location>& places);
  std::optional<int> compute(ValueId value, const IndexMap& index_map, const Views& views);
  std::optional<int> inline_broadcast(ValueId reader, int side, const IndexMap& index_map, const Views& views);
  std::optional<int> inline_lookup(ValueId value, const IndexMap& index_map, const Views& views);
  std::optional<int> inline_concat(ValueId value, const IndexMap& index_map, const Views& views);
  std::optional<int> inline_swap(ValueId value, ValueId operand, const IndexMap& index_map);
  std::optional<int> inline_numbered(ValueId value, const IndexMap& index_map, const Views& views);
  /// `inside` where the guards of `location` hold, and else `outside`.
  std::optional<int> select(const Location& location, const IndexMap& index_map, int inside, int outside, DType dtype);
  void note_reshape(ValueId reshape, bool has_failed);
  std::nullopt_t blocked(std::string reason, std::optional<ValueId> to_materialize = {});

  FusionState& state_;
  Draft& draft_;
  Locator locator_;
  int position_;
  /// A value that is reshaped across its axes.
  std::optional<ValueId> regrouped_;
  bool is_cause_known_ = false;
  std::vector<ValueId> computed_;
  std::vector<ValueId> swaps_;
};

}  // namespace normrun
