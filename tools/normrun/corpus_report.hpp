#pragma once

#include "base/json.hpp"
#include "harness/corpus.hpp"

namespace normrun::tool {

struct CaseReport {
  Case subject;
  CaseResult result{};
  double seconds = 0;
  /// A shell command that runs this case alone.
  std::string repeat{};
  /// The baseline's time, if the case is slower than that beyond noise.
  std::optional<double> slower_than{};
};

struct CorpusReport {
  std::string device;
  std::string processor;
  std::vector<CaseReport> cases;

  std::int64_t count(Status status) const;
  std::int64_t count_slower() const;
  std::string summary() const;
  Json json() const;
  std::string junit() const;
};

/// The times of an earlier report, by case name.
class Baseline {
 public:
  Baseline() = default;
  Baseline(const Path& file, const std::string& device);

  /// Of all its cases, timed or not.
  const std::vector<std::string>& names() const { return names_; }
  std::optional<double> microseconds(const std::string& name) const;
  /// The most that noise explains.
  std::optional<double> allowed_microseconds(const std::string& name) const;

 private:
  std::vector<std::string> names_;
  /// The median and the spread.
  std::map<std::string, std::pair<double, double>> times_;
};

}  // namespace normrun::tool
