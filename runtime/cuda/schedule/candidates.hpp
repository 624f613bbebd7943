#pragma once

#include "cuda/schedule/staging/rules.hpp"
#include "cuda/schedule/target.hpp"

namespace normrun::cuda {

/// Every schedule worth considering that fits the GPU's threads, registers and shared memory. Never empty.
std::vector<Schedule> candidate_schedules(const Workload& workload, const Target& target);

/// One way of dividing a row of known length among threads.
struct RowShape {
  BlockShape block;
  Cooperation cooperation;
  int steps;
  /// Enough threads read adjacent vectors for their accesses to coalesce.
  bool has_long_accesses;
  bool must_persist;

  Schedule with(const Staging& staging, bool persistent) const {
    return {block, staging, cooperation, persistent || must_persist};
  }
};

/// Collects the candidates of all staging kinds, and offers them the shapes of blocks and teams that they share.
class CandidateList {
 public:
  CandidateList(const Workload& workload, const Target& target) : workload_(workload), target_(target) {}

  const Workload& workload() const { return workload_; }
  const Target& target() const { return target_; }
  bool is_empty() const { return fitting_.empty(); }
  std::vector<Schedule> take() &&;

  /// Adds the schedule at that occupancy or, with 0, at the highest that fits. Returns whether it fits.
  bool add(Schedule schedule, int blocks_per_sm = 0);
  /// Adds an unrolled row schedule at the occupancies that are worth trying.
  void add_rows(const Schedule& schedule);

  /// For unrolled loops. Empty unless the workload reduces rows of a known length.
  std::vector<RowShape> row_shapes() const;
  std::vector<int> stage_counts() const;
  /// Whether to hold parameters in registers.
  std::vector<bool> parameter_choices() const;
  /// The threads that a row of so many vectors gets: a power of two up to a warp, then whole warps.
  int row_threads_for(std::int64_t vectors) const;

  std::vector<BlockShape> column_blocks(int threads) const;
  /// Blocks and teams for loops whose length is decided at run time, with no staging yet.
  std::vector<Schedule> open_loop_teams();
  std::vector<Schedule> persistence_choices(Schedule schedule, int blocks_per_sm) const;
  std::vector<Schedule> transposing_choices(Schedule schedule) const;

 private:
  void add_row_shapes(int team_size, int steps, std::vector<RowShape>& shapes) const;

  const Workload& workload_;
  const Target& target_;
  std::vector<Schedule> fitting_;
  /// The last resort for a region that needs too many registers in any form.
  std::vector<Schedule> spilling_;
  std::optional<bool> unrolled_rows_fit_;
};

}  // namespace normrun::cuda
