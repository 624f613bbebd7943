// Sibling or alike regions in one launch. One leads: it is ranked and tuned as usual, and the others take its block
// size.
#pragma once

#include "compiler/region/siblings.hpp"
#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {

class SharedLaunch {
 public:
  /// `workloads` has the leader first.
  SharedLaunch(std::span<const Workload> workloads, const Target& target, SymbolValues sizes);

  /// False where a region is best run by cooperating blocks, or where no block size suits all.
  bool pays() const { return pays_ && !leader_.empty(); }
  /// The leader's schedules that the others can follow, best first.
  const std::vector<Schedule>& ranked() const { return leader_; }
  /// One schedule for each region.
  std::vector<Schedule> following(const Schedule& leader) const;

 private:
  std::vector<Schedule> leader_;
  std::vector<std::vector<Schedule>> followers_;
  bool pays_ = true;
};

/// The stages from `first` on that share one launch, with the leader first.
std::vector<Stage> next_launch(const Fusion& fusion, int first, const Program& program, const Target& target,
                               SymbolValues sizes);
std::vector<Workload> workloads_of(const std::vector<Stage>& regions);

}  // namespace normrun::cuda
