#pragma once

#include "harness/compare.hpp"

namespace normrun {

/// Runs of the reference in which declared roundings fall the other way; see rounding_trial.hpp.
struct ReferenceTrials {
  /// Gives the outputs of the trial with this number. Without it, there are no trials.
  std::function<HostTensors(int trial)> run{};
  /// Whether any rank passes true. Ranks must run the same trials.
  std::function<bool(bool)> on_any_rank = [](bool holds) { return holds; };
};

/// Compares as `compare_all` does. But an element that misses the tolerance passes if its value and the wanted one
/// both lie within the range that the trials give for it. No trial is run while all elements meet the tolerance.
std::vector<Comparison> compare_with_leeway(const HostTensors& got, const HostTensors& want, const Tolerance& tolerance,
                                            const ReferenceTrials& trials, const Sample* sample = nullptr);

}  // namespace normrun
