#pragma once

#include <normrun/plan.hpp>

#include "base/files.hpp"
#include "harness/compare.hpp"
#include "session/inputs.hpp"

namespace normrun::tool {

enum ExitStatus { done = 0, comparison_failed = 1, bad_input = 2, resource_failed = 3 };

ExitStatus status_for(const std::exception& error);

struct CorpusArguments {
  std::vector<std::string> filters;
  std::vector<std::string> excluded;
  /// Counted from 1.
  int shard = 1;
  int shards = 1;
  int jobs = 1;
  double most_seconds = 300;
  bool record = false;
  Path junit;
  Path report;
  Path baseline;
};

/// The command line, parsed. Each subcommand reads the fields that it declares.
struct Arguments {
  /// As it was called.
  std::string program;
  Options options;
  bool json = false;

  std::vector<Path> paths;
  /// Each is NAME=VALUE.
  std::vector<std::string> defines;
  InputSources inputs;
  Path output;
  Path expect;
  Path trace;
  bool verify = false;
  Tolerance tolerance;
  std::int64_t steps = 1;
  std::vector<std::string> watched;
  std::int64_t watch_every = 1;
  /// 0 for never.
  std::int64_t checkpoint_every = 0;
  bool paranoid = false;
  bool check_finite = false;

  Path source_folder;
  Path dot;
  int ranks = 0;
  /// How many candidates to time.
  int sweep = 0;
  std::vector<std::string> schedules;
  int candidates = 16;

  CorpusArguments corpus;
  std::vector<std::string> of;
  std::vector<std::string> wrt;
  GradOptions grad;

  std::string action;
  bool schema = false;
  bool signatures = false;
};

/// A graph file or a plan file, with the options and defines of the command line.
Source open_graph(const Arguments& arguments, const Path& file);
inline Source open_graph(const Arguments& arguments) { return open_graph(arguments, arguments.paths[0]); }

void check_not_overwritten(const Path& input, const Path& output);

ExitStatus run(const Arguments& arguments);
ExitStatus check(const Arguments& arguments);
ExitStatus plan(const Arguments& arguments);
ExitStatus bench(const Arguments& arguments);
ExitStatus tune(const Arguments& arguments);
ExitStatus corpus(const Arguments& arguments);
ExitStatus compile(const Arguments& arguments);
ExitStatus grad(const Arguments& arguments);
ExitStatus import_graph(const Arguments& arguments);
ExitStatus cache(const Arguments& arguments);
ExitStatus doctor(const Arguments& arguments);
ExitStatus ops(const Arguments& arguments);

}  // namespace normrun::tool
