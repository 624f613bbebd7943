#pragma once

#include "program/program.hpp"

namespace normrun {

/// Moves the work after a concat of several norms' results into its parts, so that each norm's kernel can do its share.
/// A diffusion transformer joins the keys of its text and its image in that way, and then rotates them.
Program sink_joins_of_norms(const Program& program);

}  // namespace normrun
