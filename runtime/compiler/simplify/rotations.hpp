#pragma once

#include "program/program.hpp"

namespace normrun {

/// Rewrites RoPE's `rotate_half`, as models and autograd spell it, into a sign times a swap of two halves. A kernel can
/// make that swap among its threads.
Program recognize_swaps(const Program& program);

}  // namespace normrun
