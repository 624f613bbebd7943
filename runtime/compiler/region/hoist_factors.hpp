#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// Turns (x * a) * b into x * (a * b) where a and b do not vary along the loop, as a norm's inverse deviation and a
/// channel's scale. That saves an instruction for each element, and a register for each column.
///
/// It changes last bits, so it touches only the terms that are `is_sole_copy`: no other kernel computes them too.
void hoist_factors(Region& region, const std::vector<bool>& is_sole_copy);

}  // namespace normrun
