#pragma once

#include "compiler/memory/place_buffers.hpp"

namespace normrun {

/// Replays a plan from its streams, waits and offsets alone, and throws if a task could read bytes before they are
/// written, after they are overwritten, or while another task writes them.
void verify(const std::vector<Task>& tasks, const StreamAssignment& assignment, const MemoryMap& memory);

}  // namespace normrun
