#pragma once

#include "program/program.hpp"

namespace normrun {

/// Compares and selects integers in float32 where that is exact, as for a causal mask, a loss's target and an argmax.
/// float32 holds every integer below 2^24, and rounds no larger one to such a value. So a comparison is exact if one of
/// its sides is that small.
Program select_small_integers_as_floats(const Program& program);

}  // namespace normrun
