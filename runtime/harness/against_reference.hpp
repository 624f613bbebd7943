#pragma once

#include "harness/job.hpp"

namespace normrun {

/// Compares a job's outputs with the reference device's. Where that would need over `most_bytes` of memory, each
/// output is compared on a seeded sample of whole rows or channels, the first and the last among them.
std::vector<Comparison> compare_with_reference(const Job& job, const HostTensors& outputs, std::int64_t steps,
                                               const Tolerance& tolerance,
                                               std::int64_t most_bytes = std::int64_t{1} << 30);

}  // namespace normrun
