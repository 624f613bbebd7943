#pragma once

#include "harness/case_folder.hpp"
#include "harness/compare.hpp"
#include "session/job.hpp"

namespace normrun {

enum class Status { passed, failed, skipped, crashed, timed_out };
inline constexpr std::array status_names{"passed", "failed", "skipped", "crashed", "timed_out"};

struct CaseSettings {
  Options options{};
  /// For tests, which bring their own card.
  CompileOverrides overrides{};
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
  /// What its results were judged by.
  std::string compared_with{};
  /// What it holds or gives that was not judged as its author may think.
  std::vector<std::string> warnings{};
  /// By output: its worst error as a share of the tolerance. Above 1 it fails.
  std::map<std::string, double> margins{};
};

CaseResult run_case(const Path& folder, const CaseSettings& settings);

}  // namespace normrun
