// Turns stored timings into what the fit needs. It reads one graph's record on each line of standard input, and writes
// a line with the features of each kernel of each trial. Features are not stored, so changing them needs no GPU.
#include <iostream>

#include "api/internals.hpp"
#include "base/json.hpp"
#include "cuda/launch_plan.hpp"
#include "cuda/schedule/candidates.hpp"
#include "cuda/schedule/cost/cost_model.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"
#include "cuda/shared_launch.hpp"

namespace {

using namespace normrun;

cuda::Target target_of(const Json& numbers) {
  cuda::Target target = cuda::typical_target("sm_" + to_text(numbers.at("arch")));
  target.sm_count = numbers.at("multiprocessors");
  target.l2_bytes = numbers.at("l2_bytes");
  target.gigabytes_per_second = numbers.at("gigabytes_a_second");
  target.megahertz = numbers.value("megahertz", target.megahertz);
  return target;
}

/// A region with its candidates, which many trials share.
struct Part {
  cuda::Workload workload;
  std::vector<cuda::Schedule> candidates;
  std::optional<int> partial_count;
};

struct Launches {
  /// Each launch has its leader first. A library call has no parts.
  std::vector<std::vector<Part>> all;
  Extents sizes;

  Launches(const Program& program, const Cuts& cuts, const cuda::Target& target) : sizes(program.largest_sizes()) {
    const Fusion fusion = fuse(program, true, cuda::capabilities, cuts);
    sizes.resize(fusion.symbol_count, 1);
    for (int first = 0; first < count_of(fusion.stages);) {
      std::vector<Part>& parts = all.emplace_back();
      for (const Stage& stage : cuda::next_launch(fusion, first, program, target, sizes)) {
        ++first;
        if (const auto* region = std::get_if<Region>(&stage)) {
          const cuda::Workload workload(*region);
          parts.push_back({workload, candidate_schedules(workload, target), region->partial_count});
        }
      }
    }
  }
};

/// A trial names only the leader's schedule. A follower's is guessed without the weights, which are being fitted.
cuda::Schedule schedule_beside(const cuda::Schedule& leader, const Part& part) {
  const auto alike = std::ranges::find(part.candidates, leader.threads(), &cuda::Schedule::threads);
  return contains(part.candidates, leader) || alike == part.candidates.end() ? leader : *alike;
}

/// Its features as it was timed, and in each of the weighted cases by which it is ranked.
Json describe_kernel(const cuda::Schedule& schedule, const cuda::Workload& workload, const cuda::Target& target,
                     SymbolValues sizes) {
  const auto amounts_for = [&](const cuda::Workload& one) {
    Json amounts = Json::object();
    for (const auto& [name, amount] : cost_features(schedule, one, target, sizes)) amounts[std::string(name)] = amount;
    return amounts;
  };
  Json cases = Json::array();
  for (const auto& [one, weight] : cases_to_rank_for(workload))
    cases.push_back(Json::array({amounts_for(one), weight}));
  return {{"timed", amounts_for(workload)}, {"ranked", cases}};
}

/// Null for a trial that today's compiler would not offer, or that has a library call.
Json features_of(const Json& schedules, const Launches& launches, const cuda::Target& target) {
  if (schedules.size() != launches.all.size()) return nullptr;
  Extents sizes = launches.sizes;
  Json kernels = Json::array();
  for (std::size_t index = 0; index < schedules.size(); ++index) {
    const std::vector<Part>& parts = launches.all[index];
    if (parts.empty()) return nullptr;
    const cuda::Schedule leader = cuda::parse_schedule(schedules[index]);
    for (const Part& part : parts) {
      const cuda::Schedule schedule = &part == parts.data() ? leader : schedule_beside(leader, part);
      if (!contains(part.candidates, schedule)) return nullptr;
      kernels.push_back(describe_kernel(schedule, part.workload, target, sizes));
      if (part.partial_count)
        sizes[*part.partial_count] =
            grid_for(schedule, part.workload, sizes, capacity_of(schedule, part.workload, target)).teams;
    }
  }
  return kernels;
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  for (std::string line; std::getline(std::cin, line);) {
    const Json record = Json::parse(line);
    const Program program = lower(*Internals::model_of(Graph::parse(to_text(record.at("graph")))), Options{});
    const cuda::Target target = target_of(record.at("target"));
    std::map<Cuts, Launches> fusions;
    const auto features = [&](const Json& trial) {
      const Cuts cuts = trial.at("cuts");
      return features_of(trial.at("schedules"), fusions.try_emplace(cuts, program, cuts, target).first->second, target);
    };
    std::cout << to_text(map_to_vector(record.at("trials"), features)) << '\n';
  }
}
