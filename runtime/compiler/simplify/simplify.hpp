#pragma once

#include "compiler/region/capabilities.hpp"

namespace normrun {

/// All rewrites of the program, in their order. With `across_nodes` off, none merges the work of two nodes.
Program simplify(Program program, bool across_nodes, const Capabilities& capabilities);

}  // namespace normrun
