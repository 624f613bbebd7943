#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// The terms that are worth a small kernel of their own, since the loop would compute each value many times. A gate
/// for each image and channel is one, inside a batchnorm.
std::vector<int> repeated_terms(const Region& region);

}  // namespace normrun
