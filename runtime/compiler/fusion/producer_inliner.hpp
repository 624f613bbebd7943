#pragma once

#include "compiler/fusion/fusion_state.hpp"

namespace normrun {

/// Inlines a root's expression into a draft, down to the values that it loads or that the draft already has.
class ProducerInliner {
 public:
  /// `position` is the draft's place in the order of execution.
  ProducerInliner(FusionState& state, Draft& draft, int position) : state_(state), draft_(draft), position_(position) {}

  /// The value's term, or nothing with `obstacle` set.
  std::optional<int> inline_value(ValueId value, const IndexMap& index_map);

  const std::string& obstacle() const { return obstacle_; }
  /// A value that is reshaped across its axes. Storing it in memory first may remove the obstacle.
  std::optional<ValueId> to_materialize() const { return to_materialize_; }
  const std::vector<ValueId>& computed() const { return computed_; }
  /// The latest draft from whose results anything was loaded.
  int latest_writer() const { return latest_writer_; }

 private:
  std::optional<int> term_for(ValueId value, const IndexMap& index_map);
  std::optional<int> load(ValueId value, const IndexMap& index_map);
  std::optional<int> compute(ValueId value, const IndexMap& index_map);
  std::optional<int> inline_broadcast(ValueId operand, const Shape& shape, const IndexMap& index_map);
  std::nullopt_t blocked(std::string obstacle);

  FusionState& state_;
  Draft& draft_;
  int position_;
  std::string obstacle_;
  std::optional<ValueId> to_materialize_;
  bool is_cause_known_ = false;
  std::vector<ValueId> computed_;
  int latest_writer_ = -1;
};

inline constexpr const char* reshape_obstacle = "a reshape cuts across the axes in use";

}  // namespace normrun
