// A kernel's time is the sum of its serial costs and the soft maximum of four terms that overlap: moving bytes,
// requesting cache lines, issuing instructions, and waiting. Each is a sum of features times weights, which
// tools/cost_model fits.
#include "cuda/schedule/cost/cost_model.hpp"

#include <cmath>
#include <unordered_map>

#include "base/algorithms.hpp"
#include "cuda/schedule/candidates.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"

namespace normrun::cuda {
namespace {

using CostWeights = std::unordered_map<std::string_view, double>;

/// An architecture without a table of its own takes that of the H100. Features scale with a GPU's SMs and bandwidth.
const CostWeights& weights_for(const Target& target) {
  static const std::unordered_map<int, CostWeights> tables{
      {90,
       {
#include "cuda/schedule/cost/parameters/sm_90.inc"
       }},
  };
  return tables.at(tables.contains(target.arch) ? target.arch : 90);
}

}  // namespace

double soft_maximum(std::span<const double> times) {
  constexpr double power = 6;
  double sum = 0;
  for (const double time : times) sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

std::vector<WeightedWorkload> cases_to_rank_for(Workload workload) {
  if (!workload.batch_invariant || workload.sums_over_batch()) return {{workload, 1}};
  if (!workload.columns.is_static()) workload.columns = 4096;
  const auto with = [&](std::int64_t elements, double weight) {
    workload.batches = divide_up(elements, workload.length.factor() * workload.columns.factor());
    return WeightedWorkload(workload, weight);
  };
  return {with(1 << 26, 0.7), with(1 << 22, 0.12), with(1 << 18, 0.18)};
}

double expected_microseconds(const Schedule& schedule, const Workload& workload, const Target& target,
                             SymbolValues sizes) {
  const CostWeights& weights = weights_for(target);
  constexpr std::array overlapping{"memory.", "requests.", "issue.", "latency."};
  // The last term is the serial one.
  std::array<double, overlapping.size() + 1> terms{};
  for (const auto& [name, amount] : cost_features(schedule, workload, target, sizes)) {
    const auto names_it = [feature = name](const char* term) { return feature.starts_with(term); };
    double& term = terms.at(std::ranges::find_if(overlapping, names_it) - overlapping.begin());
    // A feature that no timing has is not in the table. Amounts are scaled so that 1 is a fair guess.
    const auto weight = weights.find(name);
    term += amount * (weight != weights.end() ? weight->second : 1);
  }
  return terms.back() + soft_maximum(std::span(terms).first(overlapping.size()));
}

std::vector<Schedule> rank_schedules(const Workload& workload, const Target& target, SymbolValues sizes) {
  const std::vector<WeightedWorkload> cases = cases_to_rank_for(workload);
  auto ranked = map_to_vector(candidate_schedules(workload, target), [&](const Schedule& schedule) {
    double score = 0;
    for (const auto& [one, weight] : cases)
      score += weight * std::log(expected_microseconds(schedule, one, target, sizes));
    return std::pair(score, schedule);
  });
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Schedule>::first);
  return map_to_vector(ranked, [](const auto& entry) { return entry.second; });
}

}  // namespace normrun::cuda
