#pragma once

#include "program/program.hpp"

namespace normrun {

/// Writes a sum over a short axis as additions of slices, where a later reduction reads it. The sum then joins that
/// reduction's kernel, as the gradient of repeated keys joins the backward of their norm.
Program unroll_short_sums(const Program& program);

}  // namespace normrun
