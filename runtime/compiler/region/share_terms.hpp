#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// Common subexpression elimination. Values that differ in the program, by their views or by the reductions that read
/// them, can become equal terms in a region.
void share_terms(Region& region);

}  // namespace normrun
