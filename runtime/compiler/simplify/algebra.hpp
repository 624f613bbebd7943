#pragma once

#include "program/program.hpp"

namespace normrun {

/// Rewrites what autograd and hand-written models spell out into cheaper forms. Each rule keeps NaN, infinities and
/// declared rounding, and looks at no size.
Program simplify_algebra(const Program& program, bool across_nodes);

}  // namespace normrun
