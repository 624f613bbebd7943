#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// Computes a written-out channel norm as the norm ops do: `(x - mean) * inv_variance * scale` gets one factor for the
/// whole loop. No other product is reordered, since its factors might overflow when they meet.
/// It changes rounding, so it touches only the terms marked in `is_sole_copy`, which no other kernel computes.
void hoist_factors(Region& region, const std::vector<bool>& is_sole_copy);

}  // namespace normrun
