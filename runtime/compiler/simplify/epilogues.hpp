#pragma once

#include "compiler/region/library_call.hpp"

namespace normrun {

/// Moves the work between a matmul and the rounding of its result into the matmul, where the library can do all of it.
/// The rounding's instruction becomes the matmul.
void absorb_epilogues(Program& program, GemmSupport support, bool across_nodes);

}  // namespace normrun
