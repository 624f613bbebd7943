#pragma once

#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {

/// A schedule's launch at given sizes.
struct LaunchGrid {
  std::int64_t batches;
  std::int64_t length;
  std::int64_t columns;
  std::int64_t slabs = 0;  ///< In each section.
  std::int64_t team_size = 0;
  std::int64_t teams = 0;  ///< In each section.
  std::int64_t steps = 0;
  std::int64_t blocks = 0;
  /// The teams of the first wave. Each is delayed after the one before by the time to move `stagger_bytes`.
  std::int64_t resident_teams = 0;
  std::int64_t stagger_bytes = 0;
  /// A grid team is small enough to merge its columns in one round.
  bool merges_directly = false;
  /// Neighbouring slabs of columns share sectors of 32 bytes, which are two vectors.
  bool splits_sectors = false;
};

/// `capacity` is the number of blocks in one wave.
LaunchGrid grid_for(const Schedule& schedule, const Workload& workload, SymbolValues sizes, std::int64_t capacity,
                    std::int64_t max_teams = INT32_MAX);

}  // namespace normrun::cuda
