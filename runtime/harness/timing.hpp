#pragma once

#include "session/job.hpp"
#include "tune/cold_timer.hpp"

namespace normrun {

ColdTimer timer_for(const Job& job);

/// The faster of a memory copy and an elementwise kernel that read half of `bytes` and write half.
double copy_microseconds(std::int64_t bytes, Options options);

}  // namespace normrun
