// Turns stored timings into what the fit needs. It reads one graph's record on each line of standard input, and writes
// a line with the features of each kernel of each trial. Features are not stored, so changing them needs no GPU.
#include <iostream>

#include "api/internals.hpp"
#include "base/json.hpp"
#include "cuda/launch_plan.hpp"
#include "cuda/schedule/candidates.hpp"
#include "cuda/schedule/cost/cost_sheet.hpp"

namespace {

using namespace normrun;

cuda::Target target_of(const Json& numbers) {
  cuda::Target target = cuda::typical_target("sm_" + to_text(numbers.at("arch")));
  target.sm_count = numbers.at("multiprocessors");
  target.l2_bytes = numbers.at("l2_bytes");
  target.gigabytes_per_second = numbers.at("gigabytes_a_second");
  return target;
}

/// A fusion's regions with their candidates, which many trials share.
struct Regions {
  Fusion fusion;
  std::map<std::size_t, std::vector<cuda::Schedule>> candidates{};
};

/// Null for a trial that today's compiler would not offer, or that has a library call.
Json features_of(const Json& schedules, Regions& regions, Extents sizes, const cuda::Target& target) {
  const Fusion& fusion = regions.fusion;
  if (schedules.size() != fusion.stages.size()) return nullptr;
  sizes.resize(fusion.symbol_count, 1);
  Json kernels = Json::array();
  for (std::size_t index = 0; index < schedules.size(); ++index) {
    const auto* region = std::get_if<Region>(&fusion.stages[index]);
    if (region == nullptr) return nullptr;
    const cuda::Workload workload(*region);
    const cuda::Schedule schedule = cuda::parse_schedule(schedules[index]);
    if (!regions.candidates.contains(index)) regions.candidates[index] = candidate_schedules(workload, target);
    if (!contains(regions.candidates[index], schedule)) return nullptr;
    Json& amounts = kernels.emplace_back(Json::object());
    for (const auto& [name, amount] : cost_features(schedule, workload, target, sizes))
      amounts[std::string(name)] = amount;
    if (region->partial_count)
      sizes[*region->partial_count] = grid_for(schedule, workload, sizes, capacity_of(schedule, target)).teams;
  }
  return kernels;
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  for (std::string line; std::getline(std::cin, line);) {
    const Json record = Json::parse(line);
    const Program program = lower(*Internals::model_of(Graph::parse(to_text(record.at("graph")))), Options{});
    std::map<Cuts, Regions> fusions;
    const auto features = [&](const Json& trial) {
      const Cuts cuts = trial.at("cuts");
      if (!fusions.contains(cuts)) fusions.emplace(cuts, Regions{fuse(program, true, cuda::capabilities, cuts)});
      return features_of(trial.at("schedules"), fusions.at(cuts), program.largest_sizes(),
                         target_of(record.at("target")));
    };
    std::cout << to_text(map_to_vector(record.at("trials"), features)) << '\n';
  }
}
