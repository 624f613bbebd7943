#pragma once

#include "compiler/workshop.hpp"

namespace normrun {

/// Pulls an anchor's expression into a draft, down to the values that are loaded or already there.
class Puller {
 public:
  /// `position` is the draft's place in the order of execution.
  Puller(Workshop& workshop, Draft& draft, int position) : workshop_(workshop), draft_(draft), position_(position) {}

  /// The value's term, or nothing with `obstacle` set.
  std::optional<int> pull(ValueId value, const Placement& placement);

  const std::string& obstacle() const { return obstacle_; }
  /// The value whose being in memory may get past the obstacle: one that is reshaped across its axes.
  std::optional<ValueId> culprit() const { return culprit_; }
  const std::vector<ValueId>& computed() const { return computed_; }
  /// The latest draft from whose results anything was loaded.
  int latest_writer() const { return latest_writer_; }

 private:
  std::optional<int> term_for(ValueId value, const Placement& placement);
  std::optional<int> load(ValueId value, const Placement& placement);
  std::optional<int> compute(ValueId value, const Placement& placement);
  std::optional<int> pull_broadcast(ValueId operand, const Shape& shape, const Placement& placement);
  std::nullopt_t blocked(std::string obstacle);

  Workshop& workshop_;
  Draft& draft_;
  int position_;
  std::string obstacle_;
  std::optional<ValueId> culprit_;
  bool blamed_ = false;
  std::vector<ValueId> computed_;
  int latest_writer_ = -1;
};

inline constexpr const char* reshape_obstacle = "a reshape cuts across the axes in use";

}  // namespace normrun
