#include "tune/tune.hpp"

#include <cmath>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "cache/disk_cache.hpp"
#include "tune/cold_timer.hpp"

namespace normrun {
namespace {

const PlanSummary& summary_in(const Plan& plan) { return Internals::state_of(plan).prepared->executable->summary(); }
SavedKernels choices_in(const Plan& plan) {
  return Internals::state_of(plan).prepared->executable->saved_kernels(false);
}
DiskCache cache_for(const Options& options) { return options.cache ? DiskCache(options.cache_dir) : DiskCache(); }

double expected_total(const PlanSummary& summary) {
  double total = 0;
  for (const PlanSummary::Kernel& kernel : summary.kernels) total += kernel.expected_microseconds;
  return total;
}

std::string tuning_key(const Plan& plan) {
  const Internals::PlanState& state = Internals::state_of(plan);
  std::string text = fmt::format("tuned {} {} {} {} {}", NORMRUN_VERSION, state.hash, state.options.fuse,
                                 state.options.streams, to_text(choices_in(plan).target));
  for (const Symbol& symbol : state.program().symbols) text += fmt::format(" {}..{}", symbol.least, symbol.most);
  return hash_of(text);
}

/// Each of the first few ranks, and then ever further apart: neighbours in the ranking differ little.
std::vector<int> ranks_to_try(int candidates, int wanted) {
  std::vector<int> ranks;
  for (int index = 0; index < std::min(wanted, candidates); ++index) {
    const double depth = std::min(candidates / 2.0, 0.5 * wanted * wanted);
    ranks.push_back(std::max(index, static_cast<int>(std::pow(depth, index / std::max(wanted - 1.0, 1.0))) - 1));
  }
  return ranks;
}

/// Two orders of addition differ by up to both their errors, and a few values may fall either way at a threshold.
bool agree(const std::vector<double>& got, const std::vector<double>& want, DType dtype) {
  const auto [rtol, atol] = default_tolerance(dtype);
  double largest = 1;
  for (const double value : want) largest = std::isfinite(value) ? std::max(largest, std::fabs(value)) : largest;
  std::size_t misses = 0;
  for (std::size_t index = 0; index < want.size(); ++index) {
    const bool is_same = got[index] == want[index] || (std::isnan(got[index]) && std::isnan(want[index]));
    misses +=
        is_same || std::fabs(got[index] - want[index]) <= 2 * (rtol * std::fabs(want[index]) + atol * largest) ? 0 : 1;
  }
  return misses <= want.size() / 1000;
}

class Tuner {
 public:
  Tuner(const Graph& graph, const Options& options, const CompileOverrides& overrides, const TuneSettings& settings)
      : graph_(graph),
        options_(options),
        settings_(settings),
        plans_{Internals::compile(graph, options, {overrides.backend})} {}

  Tuning run() && {
    const Internals::PlanState& state = Internals::state_of(plans_[0]);
    if (!state.program().collectives.empty()) refuse("tune", "a plan for several ranks cannot be tuned");
    compile_all(other_cuts());
    time_new_plans();
    const Plan cut = plans_[fastest()];
    const std::vector<PlanSummary::Kernel>& kernels = summary_in(cut).kernels;
    for (int kernel = 0; kernel < count_of(kernels); ++kernel) {
      constexpr double min_share = 0.1;
      if (kernels[kernel].expected_microseconds < min_share * expected_total(summary_in(cut))) continue;
      compile_all(other_schedules(plans_[fastest()], kernel));
      time_new_plans();
    }
    choose_winner();
    const SavedKernels& best = tuning_.trials[tuning_.winner].choices;
    cache_for(options_).put(EntryKind::plan, tuning_key(plans_[0]),
                            "tuning of " + Internals::state_of(plans_[0]).model->source,
                            to_text({{"cuts", best.cuts}, {"schedules", best.schedules}}));
    return std::move(tuning_);
  }

 private:
  CompileOverrides with_cuts(std::vector<int> cuts) const {
    return {.backend = Internals::state_of(plans_[0]).backend, .cuts = std::move(cuts)};
  }

  /// One cut more, or none at all, where the model expects little loss.
  std::vector<CompileOverrides> other_cuts() const {
    constexpr double max_expected_loss = 1.15;
    const PlanSummary& summary = summary_in(plans_[0]);
    std::vector<CompileOverrides> choices;
    if (!summary.cuts.empty()) choices.push_back(with_cuts({}));
    for (const PlanSummary::Kernel& kernel : summary.kernels) {
      for (const int cut : kernel.possible_cuts) {
        CompileOverrides choice = with_cuts(summary.cuts);
        choice.cuts->push_back(cut);
        CompileOverrides dry = choice;
        dry.is_dry_run = true;
        if (count_of(choices) < settings_.candidates / 4 &&
            expected_total(summary_in(Internals::compile(graph_, options_, dry))) <
                max_expected_loss * expected_total(summary))
          choices.push_back(choice);
      }
    }
    return choices;
  }

  std::vector<CompileOverrides> other_schedules(const Plan& base, int tuned_kernel) const {
    const SavedKernels kept = choices_in(base);
    std::vector<int> ranks = ranks_to_try(summary_in(base).kernels[tuned_kernel].candidates, settings_.candidates);
    std::erase(ranks, 0);
    return map_to_vector(ranks, [&](int rank) {
      CompileOverrides choice = with_cuts(kept.cuts);
      // Smaller sizes of a range keep the model's choice, unless it ranks them alike, as for rows that keep their bits.
      choice.choose_schedule = [=, at_largest = std::map<int, std::vector<std::string>>()](
                                   int kernel, const std::vector<std::string>& candidates) mutable {
        if (at_largest.try_emplace(kernel, candidates).first->second != candidates) return candidates.front();
        // A kernel that adds up partial sums has other candidates when their number changes.
        const std::string& before = kept.schedules[kernel].front();
        if (kernel == tuned_kernel) {
          // The base's schedule has been timed, and need not be the first.
          std::vector<std::string> untried = candidates;
          std::erase(untried, before);
          return untried[rank - 1];
        }
        return contains(candidates, before) ? before : candidates.front();
      };
      return choice;
    });
  }

  void compile_all(const std::vector<CompileOverrides>& choices) {
    std::vector<std::optional<Plan>> compiled(choices.size());
    parallel_for(count_of(choices), 1, [&](std::int64_t index, std::int64_t /*end*/) {
      compiled[index] = Internals::compile(graph_, options_, choices[index]);
    });
    for (const std::optional<Plan>& plan : compiled) plans_.push_back(*plan);
  }

  /// Tunings that share a cache take turns on the device, and compile while they wait.
  template <class Work>
  void with_device_alone(Work work) {
    const FileHandle lock = cache_for(options_).lock();
    if (!timer_) timer_.emplace(plans_[0], Internals::state_of(plans_[0]).program().largest_sizes());
    work(*timer_);
  }

  void time_new_plans() {
    constexpr int quick_repeats = 7;
    with_device_alone([&](const ColdTimer& timer) {
      while (tuning_.trials.size() < plans_.size()) {
        const Plan& plan = plans_[tuning_.trials.size()];
        tuning_.trials.push_back({choices_in(plan), timer.microseconds(plan, quick_repeats)});
        if (settings_.progress) settings_.progress(count_of(tuning_.trials), count_of(plans_));
      }
    });
  }

  std::size_t fastest() const {
    return std::ranges::min_element(tuning_.trials, {}, &Trial::microseconds) - tuning_.trials.begin();
  }

  /// The fastest of many quick timings is partly lucky, so it must beat the default in a thorough one too.
  void choose_winner() {
    const std::size_t best = fastest();
    if (best == 0) return;
    with_device_alone([&](const ColdTimer& timer) {
      for (const std::size_t index : {std::size_t{0}, best})
        tuning_.trials[index].microseconds = timer.microseconds(plans_[index]);
      if (tuning_.trials[best].microseconds >= tuning_.trials[0].microseconds) return;
      const auto wanted = timer.sample_outputs(plans_[0]);
      for (const auto& [slot, got] : timer.sample_outputs(plans_[best])) {
        const TensorInfo output = plans_[0].tensor(slot);
        if (agree(got, wanted.at(slot), output.dtype)) continue;
        return log(LogLevel::warning, fmt::format("{}: the fastest plan gives another {}, so the default stays",
                                                  Internals::state_of(plans_[0]).model->source, quote(output.name)));
      }
      tuning_.winner = best;
    });
  }

  const Graph& graph_;
  const Options& options_;
  const TuneSettings& settings_;
  /// One for each trial.
  std::vector<Plan> plans_;
  Tuning tuning_;
  std::optional<ColdTimer> timer_;
};

}  // namespace

Tuning tune(const Graph& graph, Options options, const CompileOverrides& overrides, const TuneSettings& settings) {
  options.tune = false;
  return Tuner(graph, options, overrides, settings).run();
}

SavedKernels tuned_choices(const Graph& graph, Options options, const CompileOverrides& overrides) {
  options.tune = false;
  const Plan outline = Internals::compile(graph, options, {.backend = overrides.backend, .is_dry_run = true});
  if (choices_in(outline).schedules.empty()) return {};
  if (const auto entry = cache_for(options).get(EntryKind::plan, tuning_key(outline))) {
    const Json found = Json::parse(*entry);
    return {.schedules = found.at("schedules"), .cuts = found.at("cuts")};
  }
  log(LogLevel::info, "tuning " + Internals::state_of(outline).model->source);
  const Tuning tuning = tune(graph, options, overrides);
  return tuning.trials[tuning.winner].choices;
}

}  // namespace normrun
