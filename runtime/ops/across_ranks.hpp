#pragma once

#include <array>

#include "program/builder.hpp"

/// Statistics over all ranks, each in one collective.
namespace normrun {

/// The count is in each element, or one for all.
struct Moments {
  Value count;
  Value mean;
  Value variance;
};

/// Gathers each rank's count, mean and sum of squared deviations, and merges them in float64 in rank order.
Moments merge_across_ranks(const Moments& own);
/// The sums over all ranks, in float64, of values that broadcast to the first.
std::array<Value, 3> sum_across_ranks(const std::array<Value, 3>& own);

}  // namespace normrun
