#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// Turns (x * a) * b into x * (a * b) where a and b are loop-invariant, as a norm's inverse deviation and a channel's
/// scale are. That saves an instruction for each element, and a register for each column.
///
/// It changes rounding, so it touches only the terms marked in `is_sole_copy`, which no other kernel computes.
void hoist_factors(Region& region, const std::vector<bool>& is_sole_copy);

}  // namespace normrun
