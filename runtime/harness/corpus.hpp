#pragma once

#include "harness/job.hpp"

namespace normrun {

struct CaseResult {
  Path folder;
  /// Empty if it passed.
  std::string failure;
  double seconds;
};

/// Every folder at or below the roots that holds a graph.json, in order.
std::vector<Path> find_cases(const std::vector<Path>& roots);

/// `provisions` are for tests, which bring their own card.
CaseResult run_case(const Path& folder, const Options& options, const Provisions& provisions = {});

}  // namespace normrun
