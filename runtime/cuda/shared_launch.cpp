#include "cuda/shared_launch.hpp"

#include "base/algorithms.hpp"
#include "cuda/schedule/cost/cost_model.hpp"

namespace normrun::cuda {
namespace {

auto with_threads(const std::vector<Schedule>& ranked, int threads) {
  return std::ranges::find(ranked, threads, &Schedule::threads);
}

/// A region whose bits may not depend on the batch must not follow one that has no such rule.
int choose_leader(std::span<const Stage> siblings) {
  return std::ranges::max(indices(0, count_of(siblings)), {}, [&](int index) {
    const auto& region = std::get<Region>(siblings[index]);
    return std::pair(region.batch_invariant, element_count(region.extents).nominal());
  });
}

}  // namespace

SharedLaunch::SharedLaunch(std::span<const Workload> workloads, const Target& target, SymbolValues sizes) {
  for (const Workload& workload : workloads) {
    const auto cooperates = [&](const Schedule& schedule) {
      return schedule.team() == Team::cluster || mailbox_bytes(schedule, workload, target) != 0 ||
             schedule.team() == Team::grid;
    };
    std::vector<Schedule> ranked = rank_schedules(workload, target, sizes);
    pays_ = pays_ && !ranked.empty() && !cooperates(ranked.front());
    std::erase_if(ranked, cooperates);
    (&workload == workloads.data() ? leader_ : followers_.emplace_back()) = std::move(ranked);
  }
  std::erase_if(leader_, [&](const Schedule& schedule) {
    return std::ranges::any_of(
        followers_, [&](const auto& ranked) { return with_threads(ranked, schedule.threads()) == ranked.end(); });
  });
}

std::vector<Schedule> SharedLaunch::following(const Schedule& leader) const {
  std::vector schedules{leader};
  for (const std::vector<Schedule>& ranked : followers_) schedules.push_back(*with_threads(ranked, leader.threads()));
  return schedules;
}

std::vector<Stage> next_launch(const Fusion& fusion, int first, const Program& program, const Target& target,
                               SymbolValues sizes) {
  for (int count = target.is_limited ? 1 : count_siblings(fusion, first, program); count > 1; --count) {
    std::vector<Stage> stages(fusion.stages.begin() + first, fusion.stages.begin() + first + count);
    std::swap(stages[0], stages[choose_leader(stages)]);
    if (SharedLaunch(workloads_of(stages), target, sizes).pays()) return stages;
  }
  return {fusion.stages[first]};
}

std::vector<Workload> workloads_of(const std::vector<Stage>& regions) {
  return map_to_vector(regions, [](const Stage& stage) { return Workload(std::get<Region>(stage)); });
}

}  // namespace normrun::cuda
