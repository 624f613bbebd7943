#pragma once

#include <normrun/plan.hpp>

#include "base/files.hpp"
#include "harness/compare.hpp"

namespace normrun::tool {

enum ExitStatus { done = 0, comparison_failed = 1, bad_input = 2, resource_failed = 3 };

/// The command line, parsed. Each subcommand reads the fields that it declares.
struct Arguments {
  Options options;
  bool json = false;

  std::vector<Path> paths;
  std::vector<std::string> inputs;
  Path output;
  Path expect;
  Path trace;
  bool verify = false;
  Tolerance tolerance;
  std::int64_t steps = 1;
  std::uint64_t seed = 0;

  Path source_folder;
  Path dot;
  /// How many candidates to time.
  int sweep = 0;
  Path junit;
  std::vector<std::string> of;
  std::vector<std::string> wrt;
  GradOptions grad;

  std::string action;
  bool schema = false;
};

/// Refuses an `--output` that is the file being read.
void check_not_overwritten(const Arguments& arguments);

ExitStatus run(const Arguments& arguments);
ExitStatus check(const Arguments& arguments);
ExitStatus plan(const Arguments& arguments);
ExitStatus bench(const Arguments& arguments);
ExitStatus corpus(const Arguments& arguments);
ExitStatus compile(const Arguments& arguments);
ExitStatus grad(const Arguments& arguments);
ExitStatus import_graph(const Arguments& arguments);
ExitStatus cache(const Arguments& arguments);
ExitStatus ops(const Arguments& arguments);

}  // namespace normrun::tool
