#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// Merges equal terms. Values that differ in the program, by their views or by what they are summed into later, can
/// turn out to be one in a region.
void share_terms(Region& region);

}  // namespace normrun
