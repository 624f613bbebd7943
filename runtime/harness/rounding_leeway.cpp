#include "harness/rounding_leeway.hpp"

#include <cmath>

#include "base/algorithms.hpp"

namespace normrun {
namespace {

/// The values that the trials gave for one element that missed the tolerance.
struct TrialRange {
  std::int64_t index;
  double least = HUGE_VAL;
  double most = -HUGE_VAL;
  bool has_nan = false;
  /// More than two values came up, so several roundings reach this element.
  bool is_scattered = false;

  void add(double value) {
    has_nan = has_nan || std::isnan(value);
    if (std::isnan(value)) return;
    is_scattered = is_scattered || (least < most && value != least && value != most);
    least = std::min(least, value);
    most = std::max(most, value);
  }

  /// How far `value` lies outside. Trials show only some of the ways in which several roundings can combine, so a
  /// scattered range is widened by its own width.
  double distance_to(double value) const {
    if (std::isnan(value) ? has_nan : value == least || value == most) return 0;
    if (!std::isfinite(value) || least > most) return HUGE_VAL;
    if (!std::isfinite(most - least)) return std::min(std::fabs(value - least), std::fabs(value - most));
    return std::max({least - value, value - most, 0.0}) - (is_scattered ? most - least : 0);
  }
};

/// The trials' ranges for all the elements of one output that missed the tolerance.
class Leeway {
 public:
  Leeway(const HostTensor& got, const HostTensor& want, const Tolerance& tolerance)
      : got_(got), want_(want), allowance_(got.dtype, want, tolerance) {
    for (std::int64_t index = 0; index < want.elements(); ++index) {
      if (allowance_.excess(got.at(index), want.at(index)) > 1) ranges_.push_back({index});
    }
  }

  /// The plain reference's result comes first.
  void add(HostTensor trial) {
    for (TrialRange& range : ranges_) range.add(trial.at(range.index));
    if (!plain_) {
      plain_ = std::move(trial);
      return;
    }
    for (std::int64_t index = 0; index < trial.elements(); ++index) {
      // fmax passes over the NaN that two equal infinities give.
      largest_change_ = std::fmax(largest_change_, std::fabs(trial.at(index) - plain_->at(index)));
    }
  }

  bool excuses(std::int64_t index) const {
    return shortfall(*std::ranges::lower_bound(ranges_, index, {}, &TrialRange::index)) <= 0;
  }

  double largest_shortfall() const {
    double largest = 0;
    for (const TrialRange& range : ranges_) largest = std::max(largest, shortfall(range));
    return largest;
  }

  /// Whether some error is far larger than any change that a trial has made anywhere in the tensor.
  bool is_hopeless() const { return largest_shortfall() > 4 * largest_change_; }

 private:
  double shortfall(const TrialRange& range) const {
    const double got = got_.at(range.index);
    const double wanted = want_.at(range.index);
    return std::max(range.distance_to(got), range.distance_to(wanted)) -
           allowance_.at(std::isfinite(wanted) ? wanted : got);
  }

  const HostTensor& got_;
  const HostTensor& want_;
  Allowance allowance_;
  /// By rising index.
  std::vector<TrialRange> ranges_;
  std::optional<HostTensor> plain_;
  double largest_change_ = 0;
};

void run_trials(std::map<std::string, Leeway>& leeways, const ReferenceTrials& trials) {
  constexpr int trials_before_giving_up = 8;
  constexpr int most_trials = 48;
  for (int trial = 0; trial <= most_trials; ++trial) {
    const bool is_needed = std::ranges::any_of(leeways, [&](const auto& entry) {
      return entry.second.largest_shortfall() > 0 && (trial <= trials_before_giving_up || !entry.second.is_hopeless());
    });
    if (!trials.on_any_rank(is_needed)) return;
    HostTensors outputs = trials.run(trial);
    for (auto& [name, leeway] : leeways) leeway.add(std::move(outputs.at(name)));
  }
}

}  // namespace

std::vector<Comparison> compare_with_leeway(const HostTensors& got, const HostTensors& want, const Tolerance& tolerance,
                                            const ReferenceTrials& trials, const Sample* sample) {
  std::vector<Comparison> comparisons;
  std::map<std::string, Leeway> leeways;
  for (const auto& [name, wanted] : want) {
    const HostTensor& result = got.at(name);
    comparisons.push_back(compare(name, result, wanted, tolerance, sample));
    if (trials.run && !comparisons.back().failure.empty() && result.shape == wanted.shape && !is_integer(result.dtype))
      leeways.try_emplace(name, result, wanted, tolerance);
  }
  if (trials.run) run_trials(leeways, trials);
  for (Comparison& comparison : comparisons) {
    const auto found = leeways.find(comparison.name);
    if (found == leeways.end()) continue;
    comparison = compare(found->first, got.at(found->first), want.at(found->first), tolerance, sample,
                         [&](std::int64_t index) { return found->second.excuses(index); });
  }
  return comparisons;
}

}  // namespace normrun
