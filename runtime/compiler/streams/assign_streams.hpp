#pragma once

#include <cstdint>
#include <vector>

namespace normrun {

/// What the scheduler and the memory planner know of one launch.
struct Task {
  std::vector<int> reads;
  std::vector<int> writes;
  double microseconds = 1;
  /// It leaves room on the device for other work.
  bool small = true;
};

struct Step {
  int stream = 0;
  /// Steps on other streams that must have finished.
  std::vector<int> waits;
  /// For each stream, the last step known to be finished when this one starts, or -1.
  std::vector<int> after;
};

/// Tasks on streams, in the order in which they are launched. Stream 0 is the caller's.
struct StreamAssignment {
  std::vector<Step> steps;
  int streams = 1;

  bool precedes(int first, int second) const { return first <= steps[second].after[steps[first].stream]; }
};

/// For each task, the earlier ones that write what it touches or read what it writes.
std::vector<std::vector<int>> find_dependencies(const std::vector<Task>& tasks);

/// Spreads independent tasks over up to `max_streams` streams, where that is expected to pay.
StreamAssignment assign_streams(const std::vector<Task>& tasks, int max_streams);

}  // namespace normrun
