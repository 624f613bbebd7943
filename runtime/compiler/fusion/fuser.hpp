#pragma once

#include "compiler/fusion/roots.hpp"
#include "compiler/region/capabilities.hpp"
#include "compiler/region/region.hpp"

namespace normrun {

struct Placement {
  Fusion fusion;
  /// The values that its loops compute again and again.
  std::vector<ValueId> repeated;
};

/// Puts each root into a region. The `hoisted` values go through memory.
Placement place_roots(const Program& program, const Roots& roots, bool across_nodes, const Capabilities& capabilities,
                      const std::vector<ValueId>& hoisted = {});

}  // namespace normrun
