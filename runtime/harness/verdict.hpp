#pragma once

#include "harness/compare.hpp"
#include "session/job.hpp"

namespace normrun {

/// The contents of a file of expected values.
struct Expected {
  /// `label` stands for the file in reports.
  Expected(const Job& job, const Path& file, const std::string& label);

  std::string name;
  /// The names of the file's tensors that are no outputs.
  std::vector<std::string> strays;
  HostTensors tensors;
};

/// What comparing a run's outputs has shown. The run passes if neither a comparison nor `failure` says otherwise.
struct Verdict {
  static constexpr std::string_view reference = "the reference";

  struct Group {
    /// The name of the expected file, or `reference`.
    std::string against;
    std::vector<Comparison> comparisons;
  };

  std::vector<Group> groups;
  /// Why the comparisons show nothing, if they do not.
  std::string failure;
  std::vector<std::string> warnings;
};

/// Compares every output: with `expected` where that has it, and else with the reference device. With `verify`, those
/// that `expected` has are compared with the reference device too.
Verdict judge_outputs(const Job& job, const HostTensors& outputs, const std::optional<Expected>& expected, bool verify,
                      std::int64_t steps, const Tolerance& tolerance);

}  // namespace normrun
