// Turns stored timings into what the fit needs. It reads one graph's record on each line of standard input, and writes
// a line with the features of each kernel of each trial. Features are not stored, so changing them needs no GPU.
#include <iostream>

#include "api/internals.hpp"
#include "base/json.hpp"
#include "cuda/launch_plan.hpp"
#include "cuda/schedule/candidates.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"
#include "cuda/shared_launch.hpp"

namespace {

using namespace normrun;

cuda::Target target_of(const Json& numbers) {
  cuda::Target target = cuda::typical_target("sm_" + to_text(numbers.at("arch")));
  target.sm_count = numbers.at("multiprocessors");
  target.l2_bytes = numbers.at("l2_bytes");
  target.gigabytes_per_second = numbers.at("gigabytes_a_second");
  return target;
}

/// One launch of a fusion, with its leader's candidates, which many trials share.
struct Choices {
  /// The leader first. A library call has none.
  std::vector<cuda::Workload> workloads;
  std::optional<int> partial_count{};
  std::optional<cuda::SharedLaunch> shared{};
  std::vector<cuda::Schedule> candidates{};
};

struct Launches {
  std::vector<Choices> all;
  Extents sizes;

  Launches(const Program& program, const Cuts& cuts, const cuda::Target& target) : sizes(program.largest_sizes()) {
    const Fusion fusion = fuse(program, true, cuda::capabilities, cuts);
    sizes.resize(fusion.symbol_count, 1);
    for (int first = 0; first < count_of(fusion.stages);) {
      const std::vector<Stage> stages = cuda::next_launch(fusion, first, program, target, sizes);
      first += count_of(stages);
      Choices& launch = all.emplace_back();
      const auto* leader = std::get_if<Region>(stages.data());
      if (leader == nullptr) continue;
      launch = {cuda::workloads_of(stages), leader->partial_count};
      if (stages.size() > 1) launch.shared.emplace(launch.workloads, target, sizes);
      launch.candidates = launch.shared ? launch.shared->ranked() : candidate_schedules(launch.workloads[0], target);
    }
  }
};

/// Null for a trial that today's compiler would not offer, or that has a library call.
Json features_of(const Json& schedules, const Launches& launches, const cuda::Target& target) {
  if (schedules.size() != launches.all.size()) return nullptr;
  Extents sizes = launches.sizes;
  Json kernels = Json::array();
  for (std::size_t index = 0; index < schedules.size(); ++index) {
    const Choices& launch = launches.all[index];
    if (launch.workloads.empty()) return nullptr;
    const cuda::Schedule leader = cuda::parse_schedule(schedules[index]);
    if (!contains(launch.candidates, leader)) return nullptr;
    const std::vector<cuda::Schedule> parts = launch.shared ? launch.shared->following(leader) : std::vector{leader};
    for (std::size_t part = 0; part < parts.size(); ++part) {
      Json& amounts = kernels.emplace_back(Json::object());
      for (const auto& [name, amount] : cost_features(parts[part], launch.workloads[part], target, sizes))
        amounts[std::string(name)] = amount;
    }
    if (launch.partial_count)
      sizes[*launch.partial_count] = grid_for(leader, launch.workloads[0], sizes, capacity_of(leader, target)).teams;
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
