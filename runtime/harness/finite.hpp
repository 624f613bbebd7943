#pragma once

#include "session/job.hpp"

namespace normrun {

/// Names the first node that makes a NaN or an infinity, and the step; empty if none does.
/// It runs a copy of the graph that also gives the largest magnitude of every tensor.
std::string find_non_finite(const Job& job, std::int64_t steps);

}  // namespace normrun
