#include "tune/tune.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "progress.hpp"
#include "session/job.hpp"
#include "table.hpp"

namespace normrun::tool {
namespace {

/// Each kernel's schedule at the largest sizes; empty for a library call.
std::vector<std::string> first_schedules(const SavedKernels& choices) {
  return map_to_vector(choices.schedules, [](const auto& by_size) { return by_size.empty() ? "" : by_size.front(); });
}

Json tuning_report(const Path& path, const Tuning& tuning) {
  const auto describe = [](const Trial& trial) {
    return Json{
        {"cuts", trial.choices.cuts}, {"schedules", first_schedules(trial.choices)}, {"median_us", trial.microseconds}};
  };
  return {{"graph", path.string()},
          {"target", tuning.trials[0].choices.target},
          {"default", describe(tuning.trials[0])},
          {"tuned", describe(tuning.trials[tuning.winner])},
          {"trials", map_to_vector(tuning.trials, describe)}};
}

void print_tuning(const Path& path, const Tuning& tuning) {
  const Trial& winner = tuning.trials[tuning.winner];
  fmt::print("{}: {:.2f} us by default, {:.2f} us after {} trial{}\n", printable(path.string()),
             tuning.trials[0].microseconds, winner.microseconds, tuning.trials.size(),
             tuning.trials.size() == 1 ? "" : "s");
  for (const std::string& schedule : first_schedules(winner.choices)) {
    if (!schedule.empty()) fmt::print("  {}\n", schedule);
  }
}

}  // namespace

ExitStatus tune(const Arguments& arguments) {
  if (!arguments.output.empty()) {
    if (arguments.paths.size() != 1)
      refuse("--output", "a plan file holds one graph, and {} were given", arguments.paths.size());
    check_not_overwritten(arguments.paths[0], arguments.output);
    check_writable(arguments.output);
  }
  for (const Path& path : arguments.paths) {
    Source source = open_graph(arguments, path);
    std::optional<Progress> progress;
    int total = 0;
    const auto show = [&](int done, int known) {
      if (std::exchange(total, known) != known) progress.emplace("trial", known);
      progress->show(done);
    };
    const Tuning tuning = normrun::tune(source.graph, source.options, {}, {arguments.candidates, show});
    progress.reset();
    arguments.json ? print_json(tuning_report(path, tuning)) : print_tuning(path, tuning);
    static_cast<void>(std::fflush(stdout));
    if (arguments.output.empty()) continue;
    source.options.tune = false;
    source.overrides.saved = tuning.trials[tuning.winner].choices;
    source.compile().save(arguments.output);
  }
  return done;
}

}  // namespace normrun::tool
