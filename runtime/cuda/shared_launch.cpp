#include "cuda/shared_launch.hpp"

#include <set>

#include "base/algorithms.hpp"
#include "cuda/codegen/source.hpp"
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

bool cooperates(const Schedule& schedule, const Workload& workload, const Target& target) {
  return schedule.team() == Team::cluster || schedule.team() == Team::grid ||
         mailbox_bytes(schedule, workload, target) != 0;
}

/// The first of these alike regions, as many as fit one kernel. Equal ones come side by side, the largest first.
std::vector<Stage> as_many_as_fit(std::span<const Stage> alike, const Target& target, SymbolValues sizes) {
  // Each fixed size has code of its own, which takes time to compile.
  constexpr std::size_t most_fixed_sizes = 8;
  std::vector<Stage> stages;
  std::set<Shape> fixed_sizes;
  int bytes = 0;
  for (const Stage& stage : alike) {
    const auto& region = std::get<Region>(stage);
    const Workload workload(region);
    const std::vector<Schedule> ranked = rank_schedules(workload, target, sizes);
    if (ranked.empty() || cooperates(ranked.front(), workload, target)) break;
    if (element_count(region.extents).is_static()) fixed_sizes.insert(region.extents);
    bytes += most_argument_bytes({region, ranked.front()}, sizes);
    if (bytes > argument_capacity || fixed_sizes.size() > most_fixed_sizes) break;
    stages.push_back(stage);
  }
  std::ranges::stable_sort(stages, std::greater{},
                           [](const Stage& stage) { return element_count(std::get<Region>(stage).extents).nominal(); });
  return stages;
}

}  // namespace

SharedLaunch::SharedLaunch(std::span<const Workload> workloads, const Target& target, SymbolValues sizes) {
  for (const Workload& workload : workloads) {
    const auto is_unfit = [&](const Schedule& schedule) { return cooperates(schedule, workload, target); };
    std::vector<Schedule> ranked = rank_schedules(workload, target, sizes);
    pays_ = pays_ && !ranked.empty() && !is_unfit(ranked.front());
    std::erase_if(ranked, is_unfit);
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
  if (target.is_limited) return {fusion.stages[first]};
  for (int count = count_siblings(fusion, first, program); count > 1; --count) {
    std::vector<Stage> stages(fusion.stages.begin() + first, fusion.stages.begin() + first + count);
    std::swap(stages[0], stages[choose_leader(stages)]);
    if (SharedLaunch(workloads_of(stages), target, sizes).pays()) return stages;
  }
  if (const int count = count_alike(fusion, first, program, argument_capacity / sizeof(LaunchParams)); count > 1) {
    std::vector<Stage> stages = as_many_as_fit(std::span(fusion.stages).subspan(first, count), target, sizes);
    if (stages.size() > 1 && SharedLaunch(workloads_of(stages), target, sizes).pays()) return stages;
  }
  return {fusion.stages[first]};
}

std::vector<Workload> workloads_of(const std::vector<Stage>& regions) {
  return map_to_vector(regions, [](const Stage& stage) { return Workload(std::get<Region>(stage)); });
}

}  // namespace normrun::cuda
