#pragma once

#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {

double expected_microseconds(const Schedule& schedule, const Workload& workload, const Target& target,
                             SymbolValues sizes);

/// The candidates for a region at given sizes, the fastest expected first.
std::vector<Schedule> rank_schedules(const Workload& workload, const Target& target, SymbolValues sizes);

}  // namespace normrun::cuda
