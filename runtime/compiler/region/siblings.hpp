#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// How many stages from `first` on are regions that work on different parts of one tensor, such as the q, k and v of
/// one projection, and do not depend on each other. They may run as one kernel. It is at least 1.
int count_siblings(const Fusion& fusion, int first, const Program& program);

}  // namespace normrun
