#pragma once

#include "session/job.hpp"

namespace normrun {

/// Runs a job three times in memory that is filled beforehand and fenced with guard bytes: with NaN, with another
/// filling, and off alignment. Says what it wrote that it should not, or what changed its bits; empty if nothing.
std::string find_memory_fault(const Job& job, std::int64_t steps);

}  // namespace normrun
