#pragma once

#include <functional>
#include <string>

namespace normrun::tool {

struct Reply {
  /// On one line.
  std::string text;
  /// The process that gave it must take no more tasks.
  bool is_last = false;
};

struct Outcome {
  enum class End { replied, crashed, timed_out };
  End end;
  /// The reply, or how the process ended.
  std::string text;
  double seconds;
};

struct Isolation {
  int processes = 1;
  /// For one task; 0 for no limit.
  double most_seconds = 0;
};

/// Runs tasks 0 to `count` - 1 in child processes, so that none can harm another. A child serves many tasks, since
/// opening a GPU is slow. The caller must have started neither CUDA nor threads, which do not survive a fork.
void run_isolated(int count, const Isolation& isolation, const std::function<Reply(int task)>& work,
                  const std::function<void(int task, const Outcome&)>& finished);

}  // namespace normrun::tool
