#pragma once

#include "harness/job.hpp"

namespace normrun {

/// A folder with a graph.json.
struct Case {
  Path folder;
  /// Its path below the folder that was searched, so that a corpus can move. Filters and baselines go by it.
  std::string name;
};

enum class Status { passed, failed, skipped, crashed, timed_out };
inline constexpr std::array status_names{"passed", "failed", "skipped", "crashed", "timed_out"};

struct CaseSettings {
  Options options{};
  /// For tests, which bring their own card.
  Provisions provisions{};
  bool paranoid = false;
  bool check_finite = false;
  /// Writes the expected values, from the reference device.
  bool record = false;
  bool times = false;
  /// While the run takes longer than this, it is timed again a few times.
  std::optional<double> allowed_microseconds{};
};

struct CaseResult {
  Status status = Status::passed;
  /// Why it did not pass.
  std::string message{};
  /// The device or a resource failed, so this process should run no more cases.
  bool is_tainted = false;
  /// Of one run, if it was timed: the median, and the distance between the quartiles.
  double microseconds = 0;
  double spread = 0;
};

/// Every case at or below the roots, in order.
std::vector<Case> find_cases(const std::vector<Path>& roots);

CaseResult run_case(const Path& folder, const CaseSettings& settings);

}  // namespace normrun
