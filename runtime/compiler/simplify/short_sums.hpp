#pragma once

#include "program/program.hpp"

namespace normrun {

/// Writes a sum over a short axis as additions of slices, where a later reduction or concat reads it. The sum then
/// needs no kernel of its own, as the gradient of repeated keys joins the backward of their norm or their RoPE.
Program unroll_short_sums(const Program& program);

}  // namespace normrun
