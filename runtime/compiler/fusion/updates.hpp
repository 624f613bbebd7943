#pragma once

#include "compiler/region/capabilities.hpp"
#include "compiler/region/region.hpp"

namespace normrun {

/// Points each `updates` output at its input's buffer. It is written in place where no one still needs the old
/// values; otherwise it goes to the workspace, and a last region copies it.
void apply_updates(const Program& program, Fusion& fusion, const Capabilities& capabilities);

}  // namespace normrun
