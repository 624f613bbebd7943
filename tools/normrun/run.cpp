#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "harness/finite.hpp"
#include "harness/paranoid.hpp"
#include "harness/saved_outputs.hpp"
#include "steps.hpp"
#include "world.hpp"

namespace normrun::tool {
namespace {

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
  const Path& checkpoint = arguments.inputs.checkpoint;
  for (const auto& [file, other, names] : {std::tuple(arguments.trace, arguments.output, "--trace and --output"),
                                           {checkpoint, arguments.output, "--checkpoint and --output"},
                                           {checkpoint, arguments.trace, "--checkpoint and --trace"}}) {
    if (!file.empty() && resolved(file) == resolved(other)) refuse(names, "they name the same file");
  }
  if (!checkpoint.empty() && job.has_state()) check_writable(checkpoint);
  for (const std::string& name : arguments.watched) {
    if (!contains(outputs, name)) refuse("--watch", "{}", unknown("output", name, outputs));
    const Extents shape = job.plan().tensor(job.plan().slot(name)).shape;
    if (element_count(shape) != 1)
      refuse("--watch", "{} has shape {}, and only a scalar can be watched", quote(name), format_list(shape));
  }
}

ExitStatus run_rank(const Arguments& arguments, const World& world) {
  const Job job(open_graph(arguments), arguments.inputs);
  check_arguments(job, arguments);
  job.inputs().warn_of_unused_tensors();
  HostTensors kept = arguments.output.empty() ? HostTensors{} : tensors_to_keep(job, arguments.output);
  std::optional<Expected> expected;
  if (!arguments.expect.empty()) expected.emplace(job, arguments.expect, arguments.expect.string());
  // Results that agree may renew the expected file, if that loses nothing else.
  if (expected && !expected->strays.empty()) check_not_overwritten(arguments.expect, arguments.output);
  world.agree_on(job, arguments);

  RunReport report(job, world.rank(), world.count());
  // Ranks would catch a signal in different steps, and wait for each other.
  std::optional<Steps> steps(std::in_place, job, arguments, report, world.count() == 1);
  steps->run();
  if (steps->has_stopped()) {
    if (world.count() > 1) world.abort("the state has diverged", comparison_failed);
    steps->save_checkpoint();
    return report.passed() ? done : report.print(arguments.json);
  }
  HostTensors outputs = steps->outputs();
  // The checks below need device memory of their own.
  if (arguments.inputs.checkpoint.empty()) steps.reset();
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

  if (steps && report.passed()) steps->save_checkpoint();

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
    Steps::pass_on_signal();
    return status;
  } catch (const std::exception& error) {
    if (world.count() > 1) world.abort(error.what(), status_for(error));
    throw;
  }
}

}  // namespace normrun::tool
