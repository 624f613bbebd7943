#pragma once

#include "harness/compare.hpp"
#include "session/job.hpp"

namespace normrun {

/// Compares a job's outputs with the reference device's. Where that would need over `most_bytes` of memory, each
/// output is compared on a seeded sample of whole rows or channels, the first and the last among them.
/// `outputs` may be some of the job's. An element passes if a declared rounding explains its error.
std::vector<Comparison> compare_with_reference(const Job& job, const HostTensors& outputs, std::int64_t steps,
                                               const Tolerance& tolerance,
                                               std::int64_t most_bytes = std::int64_t{1} << 30);

/// Compares each tensor of `expected` with the output of its name. The reference device runs only if an element misses
/// the tolerance, to tell whether a declared rounding explains that.
std::vector<Comparison> compare_with_expected(const Job& job, const HostTensors& outputs, const HostTensors& expected,
                                              std::int64_t steps, const Tolerance& tolerance);

}  // namespace normrun
