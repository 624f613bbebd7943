#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "harness/job.hpp"

#include "harness/checkpoint.hpp"
#include "harness/finite.hpp"
#include "harness/paranoid.hpp"
#include "progress.hpp"
#include "run_report.hpp"
#include "table.hpp"
#include "world.hpp"

namespace normrun::tool {
namespace {

/// Chrome's trace format, which Perfetto opens: one track for each stream.
Json timeline(const PlanSummary& summary, const std::vector<Interval>& intervals) {
  Json events = Json::array();
  for (int stream = 0; stream < summary.streams; ++stream) {
    events.push_back({{"ph", "M"},
                      {"name", "thread_name"},
                      {"pid", 1},
                      {"tid", stream + 1},
                      {"args", {{"name", fmt::format("stream {}", stream)}}}});
  }
  for (std::size_t index = 0; index < intervals.size(); ++index) {
    const PlanSummary::Kernel& kernel = summary.kernels[index];
    const auto [start, end] = intervals[index];
    events.push_back({{"ph", "X"},
                      {"name", kernel.name},
                      {"pid", 1},
                      {"tid", kernel.stream + 1},
                      {"ts", start},
                      {"dur", end - start},
                      {"args", {{"bytes", kernel.bytes}}}});
  }
  return {{"traceEvents", events}, {"displayTimeUnit", "ns"}};
}

/// What can be refused is refused before the run, which may be long.
void check_arguments(const Job& job, const Arguments& arguments) {
  const std::vector<std::string> outputs = keys_of(Internals::state_of(job.plan()).model->outputs);
  if (!arguments.output.empty()) check_tensor_path(arguments.output, outputs);
  for (const Path& file : {arguments.output, arguments.trace}) {
    if (file.empty()) continue;
    check_not_overwritten(arguments.paths[0], file);
    job.inputs().check_not_lost(file, file == arguments.output);
    check_writable(file);
  }
  check_not_overwritten(arguments.expect, arguments.trace);
  const auto resolved = [](const Path& file) { return std::filesystem::weakly_canonical("." / file); };
  if (!arguments.trace.empty() && resolved(arguments.trace) == resolved(arguments.output))
    refuse("--trace", "it names the same file as --output");
  for (const std::string& name : arguments.watched) {
    if (!contains(outputs, name)) refuse("--watch", "{}", unknown("output", name, outputs));
    const Extents shape = job.plan().tensor(job.plan().slot(name)).shape;
    if (element_count(shape) != 1)
      refuse("--watch", "{} has shape {}, and only a scalar can be watched", quote(name), format_list(shape));
  }
}

HostTensors execute(const Job& job, const Arguments& arguments, RunReport& report) {
  Session session(job.plan(), job.sizes());
  session.load(job.inputs());
  Progress progress("step", arguments.steps);
  for (std::int64_t step = 1; step <= arguments.steps; ++step) {
    const bool is_last = step == arguments.steps;
    if (is_last && !arguments.trace.empty()) {
      const PlanSummary& summary = Internals::state_of(job.plan()).prepared->executable->summary();
      write_file(arguments.trace, to_text(timeline(summary, Internals::trace(session.executor()))));
    } else {
      session.executor().execute();
    }
    if (!arguments.watched.empty() && (is_last || step % arguments.watch_every == 0)) {
      std::string line = fmt::format("step {}", step);
      for (const std::string& name : arguments.watched) {
        const double value = session.download(job.plan().slot(name)).at(0);
        report.add_watched(name, value);
        line += fmt::format("  {} {:.8g}", printable(name), value);
      }
      progress.clear();
      fmt::print(arguments.json ? stderr : stdout, "{}\n", line);
      static_cast<void>(std::fflush(stdout));
    }
    progress.show(step);
  }
  return session.outputs();
}

ExitStatus run_rank(const Arguments& arguments, const World& world) {
  const Job job(open_source(arguments.paths[0], arguments.options), arguments.inputs);
  check_arguments(job, arguments);
  for (const std::string& finding : job.inputs().find_misnamed()) log(LogLevel::warning, finding);
  HostTensors kept = arguments.output.empty() ? HostTensors{} : tensors_to_keep(job, arguments.output);
  std::optional<Expected> expected;
  if (!arguments.expect.empty()) expected.emplace(job, arguments.expect, arguments.expect.string());
  // Results that agree may renew the expected file, if that loses nothing else.
  if (expected && !expected->strays.empty()) check_not_overwritten(arguments.expect, arguments.output);
  world.agree_on(job, arguments);

  RunReport report(job, world.rank(), world.count());
  HostTensors outputs = execute(job, arguments, report);
  for (const auto& [name, tensor] : outputs) report.add_output(name, tensor);
  if (expected || arguments.verify)
    report.add_verdict(judge_outputs(job, outputs, expected, arguments.verify, arguments.steps, arguments.tolerance));
  for (const auto& [name, is_asked, check] : {std::tuple("paranoid", arguments.paranoid, &find_memory_fault),
                                              {"check-finite", arguments.check_finite, &find_non_finite}}) {
    if (!is_asked) continue;
    const std::string failure = check(job, arguments.steps);
    // A check stops at its first finding, and would leave the other ranks waiting.
    if (!failure.empty() && world.count() > 1) world.abort(failure.c_str(), comparison_failed);
    report.add_check(name, failure);
  }

  if (replaces_state(job, arguments.output)) {
    if (const std::string state = find_diverged_state(job, outputs); !state.empty())
      report.add_failure("the run has diverged: " + state);
  }

  // Results that failed are still worth a look, but must not replace a file that is there.
  if (!report.passed() && std::filesystem::is_regular_file(arguments.output)) {
    log(LogLevel::warning, printable(arguments.output.string()) + " is left as it was, since the run failed");
  } else if (!arguments.output.empty()) {
    outputs.merge(kept);
    write_tensor_file(arguments.output, outputs);
  }
  return report.print(arguments.json);
}

}  // namespace

ExitStatus run(const Arguments& arguments) {
  World world(arguments);
  try {
    const ExitStatus status = run_rank(world.join(arguments), world);
    static_cast<void>(std::fflush(stdout));
    world.leave();
    return status;
  } catch (const std::exception& error) {
    if (world.count() > 1) world.abort(error.what(), status_for(error));
    throw;
  }
}

}  // namespace normrun::tool
