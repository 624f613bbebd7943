#pragma once

#include "commands.hpp"
#include "harness/verdict.hpp"
#include "table.hpp"

namespace normrun::tool {

/// What a run has to say, as text and as JSON.
class RunReport {
 public:
  RunReport(const Job& job, int rank, int ranks);

  void add_output(const std::string& name, const HostTensor& tensor);
  void add_watched(const std::string& name, double value) { json_["watched"][name].push_back(value); }
  void add_verdict(const Verdict& verdict);
  /// A failure of the run as a whole, which belongs to no comparison or check.
  void add_failure(const std::string& failure);
  /// `failure` is empty if the check passed.
  void add_check(const std::string& name, const std::string& failure);

  bool passed() const { return passed_; }
  ExitStatus print(bool as_json);

 private:
  void add_comparison(const std::string& against, const Comparison& comparison);

  std::string device_;
  Json json_;
  std::vector<Row> rows_{{"output", "dtype", "shape", "min", "max", "mean", "std"}};
  std::vector<std::string> verdicts_;
  bool passed_ = true;
};

}  // namespace normrun::tool
