#pragma once

#include "compiler/region/library_call.hpp"

namespace normrun {

/// Moves the work between a matmul and the cast of its result into the matmul's epilogue, where the library can do all
/// of it. The matmul then replaces the cast's instruction.
void absorb_epilogues(Program& program, GemmSupport support, bool across_nodes);

}  // namespace normrun
