#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// How many stages from `first` on are regions that work on different parts of one tensor, such as the q, k and v of
/// one projection, and do not depend on each other. They may run as one kernel. It is at least 1.
int count_siblings(const Fusion& fusion, int first, const Program& program);

/// How many stages from `first` on do the same work in one pass, each on tensors of its own, as an optimizer's updates
/// do. They may run as one kernel too. It is at least 1, and at most `most`.
int count_alike(const Fusion& fusion, int first, const Program& program, int most);

}  // namespace normrun
