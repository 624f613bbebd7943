#pragma once

#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {

/// The time of kinds of work that run side by side. They get in each other's way where they take about as long.
double soft_maximum(std::span<const double> times);

double expected_microseconds(const Schedule& schedule, const Workload& workload, const Target& target,
                             SymbolValues sizes);

using WeightedWorkload = std::pair<Workload, double>;

/// The workloads whose weighted geometric mean ranks schedules. A row's bits may not depend on how many rows there are,
/// so a batch-invariant region is ranked for a large batch, a small one, and the few rows of a decoding step.
std::vector<WeightedWorkload> cases_to_rank_for(Workload workload);

/// The candidates for a region at given sizes, the fastest expected first.
std::vector<Schedule> rank_schedules(const Workload& workload, const Target& target, SymbolValues sizes);

}  // namespace normrun::cuda
