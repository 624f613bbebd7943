#pragma once

#include "api/internals.hpp"

namespace normrun {

struct TuneSettings {
  /// Schedules to time for each large kernel.
  int candidates = 16;
  /// Gets the trials done so far, and the number known to be needed.
  std::function<void(int, int)> progress{};
};

struct Trial {
  /// Cuts and schedules, and no images.
  SavedKernels choices;
  double microseconds;
};

struct Tuning {
  /// The first is the cost model's own choice.
  std::vector<Trial> trials;
  std::size_t winner = 0;
};

/// Times the likeliest cuts and schedules at the largest sizes, checks that the winner's results are the default
/// plan's, and leaves it in the cache. On a device that has no choices, there is one trial.
Tuning tune(const Graph& graph, Options options, const CompileOverrides& overrides, const TuneSettings& settings = {});

/// What an earlier tuning of this graph for this device has left in the cache, or else what a new one finds.
SavedKernels tuned_choices(const Graph& graph, Options options, const CompileOverrides& overrides);

}  // namespace normrun
