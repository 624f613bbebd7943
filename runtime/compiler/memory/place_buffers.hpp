#pragma once

#include "compiler/streams/assign_streams.hpp"

namespace normrun {

constexpr std::int64_t workspace_alignment = 256;

struct MemoryMap {
  /// By buffer. A buffer of 0 bytes, or one that no task uses, is not in the workspace and has offset -1.
  std::vector<std::int64_t> offsets;
  std::vector<std::int64_t> bytes;
  std::int64_t total = 0;
};

/// Places buffers of the given sizes in one workspace. With `reuse`, two share bytes where stream order proves that
/// every use of one precedes every use of the other.
MemoryMap place_buffers(const std::vector<std::int64_t>& bytes, const std::vector<Task>& tasks,
                        const StreamAssignment& assignment, bool reuse);

}  // namespace normrun
