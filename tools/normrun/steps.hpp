#pragma once

#include "commands.hpp"
#include "run_report.hpp"

namespace normrun::tool {

/// The loop of `normrun run`: its steps, watched values, progress and checkpoints.
class Steps {
 public:
  /// With a checkpoint and `catches_signals`, SIGINT and SIGTERM end the loop after the present step.
  Steps(const Job& job, const Arguments& arguments, RunReport& report, bool catches_signals);

  void run();
  /// Whether the loop ended early, by a signal or because the state has diverged.
  bool has_stopped() const { return done_ < arguments_.steps; }
  HostTensors outputs() const { return bound_.outputs(); }

  /// Writes the checkpoint, if there is one and its state is new. State that has diverged fails the run instead.
  void save_checkpoint();
  /// Ends the process as the signal that was caught would have, if there was one.
  static void pass_on_signal();

 private:
  void take_step(bool is_last);
  std::vector<double> watched_values() const;
  std::string describe(const std::vector<double>& watched) const;

  const Job& job_;
  const Arguments& arguments_;
  RunReport& report_;
  BoundExecutor bound_;
  std::int64_t done_ = 0;
  /// The value of `done_` at the last attempt to save.
  std::int64_t saved_ = 0;
};

}  // namespace normrun::tool
