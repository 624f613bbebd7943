#include "cuda/best_cuts.hpp"

#include <set>

#include "base/algorithms.hpp"

namespace normrun::cuda {
namespace {

using PlannedKernel = PlanSummary::Kernel;

/// Kernels with one likeness do the same work on different tensors, as those of a model's layers do.
auto likeness_of(const PlannedKernel& kernel) {
  return std::tuple(kernel.expected_microseconds, kernel.bytes, kernel.schedules, kernel.possible_cuts.size());
}

/// Whether the kernel is expected to take clearly longer than its bytes need.
bool is_slow(const PlannedKernel& kernel) {
  constexpr double short_kernel = 8;
  const double moving = kernel.roofline_microseconds;
  // A short kernel's time is mostly fixed costs, which the model knows less well.
  const double allowed = moving < short_kernel ? 2 * moving + short_kernel : 1.2 * moving + short_kernel / 2;
  return kernel.expected_microseconds > allowed;
}

/// The last untried cut of the last slow kernel, and the same cut of each kernel like it. Empty if none is left.
Cuts next_trial(const std::vector<PlannedKernel>& kernels, const Cuts& tried) {
  for (auto slow = kernels.rbegin(); slow != kernels.rend(); ++slow) {
    for (int place = count_of(slow->possible_cuts) - 1; place >= 0 && is_slow(*slow); --place) {
      if (contains(tried, slow->possible_cuts[place])) continue;
      Cuts cuts;
      for (const PlannedKernel& kernel : kernels) {
        if (likeness_of(kernel) == likeness_of(*slow)) append_once(cuts, kernel.possible_cuts[place]);
      }
      return cuts;
    }
  }
  return {};
}

/// The expected time of those `kernels` that `others` lacks.
double time_of_difference(const std::vector<PlannedKernel>& kernels, const std::vector<PlannedKernel>& others) {
  std::multiset<decltype(likeness_of(others.front()))> shared;
  for (const PlannedKernel& other : others) shared.insert(likeness_of(other));
  double total = 0;
  for (const PlannedKernel& kernel : kernels)
    total += shared.extract(likeness_of(kernel)) ? 0 : kernel.expected_microseconds;
  return total;
}

/// Each trial plans the whole program again, so their number is bounded.
int count_trials(const std::vector<PlannedKernel>& kernels) {
  constexpr int trials_a_kind = 8;
  constexpr int most_kinds = 4;
  std::set<decltype(likeness_of(kernels.front()))> kinds;
  for (const PlannedKernel& kernel : kernels) {
    if (is_slow(kernel) && !kernel.possible_cuts.empty()) kinds.insert(likeness_of(kernel));
  }
  return trials_a_kind * std::min(count_of(kinds), most_kinds);
}

}  // namespace

LaunchPlan plan_with_best_cuts(const std::function<LaunchPlan(const Cuts&)>& plan_with) {
  // Beyond the model's usual error.
  constexpr double clear_gain = 0.93;
  LaunchPlan best = plan_with({});
  Cuts tried;
  for (int trials = count_trials(best.summary.kernels); trials > 0; --trials) {
    const Cuts added = next_trial(best.summary.kernels, tried);
    if (added.empty()) break;
    append_all(tried, added);
    Cuts cuts = best.summary.cuts;
    append_all(cuts, added);
    LaunchPlan trial = plan_with(cuts);
    const double before = time_of_difference(best.summary.kernels, trial.summary.kernels);
    if (time_of_difference(trial.summary.kernels, best.summary.kernels) < clear_gain * before) best = std::move(trial);
  }
  return best;
}

}  // namespace normrun::cuda
