#include "steps.hpp"

#include <atomic>
#include <csignal>

#include "base/log.hpp"
#include "base/text.hpp"
#include "harness/saved_outputs.hpp"
#include "progress.hpp"

namespace normrun::tool {
namespace {

std::atomic<int> caught_signal = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

/// A second signal of the same kind ends the process at once.
void catch_signals() {
  struct sigaction action {};
  action.sa_handler = [](int signal) { caught_signal = signal; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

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

}  // namespace

Steps::Steps(const Job& job, const Arguments& arguments, RunReport& report, bool catches_signals)
    : job_(job), arguments_(arguments), report_(report), bound_(job.plan(), job.sizes()) {
  bound_.load(job.inputs());
  if (catches_signals && job.inputs().checkpoint() && job.has_state()) catch_signals();
}

void Steps::run() {
  Progress progress("step", arguments_.steps);
  while (done_ < arguments_.steps && caught_signal == 0 && report_.passed()) {
    const bool is_last = ++done_ == arguments_.steps;
    take_step(is_last);
    const std::int64_t step = bound_.position().steps;
    if (!arguments_.watched.empty() && (is_last || step % arguments_.watch_every == 0)) {
      const std::vector<double> watched = watched_values();
      for (std::size_t index = 0; index < watched.size(); ++index)
        report_.add_watched(arguments_.watched[index], watched[index]);
      progress.clear();
      fmt::print(arguments_.json ? stderr : stdout, "step {}{}\n", step, describe(watched));
      static_cast<void>(std::fflush(stdout));
    }
    // The last step is saved only once the run's checks have passed.
    if (arguments_.checkpoint_every != 0 && step % arguments_.checkpoint_every == 0 && !is_last) save_checkpoint();
    if (progress.is_due()) progress.show(done_, describe(watched_values()));
  }
}

void Steps::take_step(bool is_last) {
  if (!is_last || arguments_.trace.empty()) return bound_.step();
  bound_.begin_step();
  const PlanSummary& summary = Internals::state_of(job_.plan()).prepared->executable->summary();
  write_file(arguments_.trace, to_text(timeline(summary, Internals::trace(bound_.executor()))));
}

std::vector<double> Steps::watched_values() const {
  return map_to_vector(arguments_.watched,
                       [&](const std::string& name) { return bound_.download(job_.plan().slot(name)).at(0); });
}

std::string Steps::describe(const std::vector<double>& watched) const {
  std::string text;
  for (std::size_t index = 0; index < watched.size(); ++index)
    text += fmt::format("  {} {:.8g}", printable(arguments_.watched[index]), watched[index]);
  return text;
}

void Steps::save_checkpoint() {
  const std::optional<Checkpoint>& checkpoint = job_.inputs().checkpoint();
  if (!checkpoint || !job_.has_state() || std::exchange(saved_, done_) == done_) return;
  const HostTensors state = bound_.state();
  if (const std::string diverged = find_diverged_state(job_, state); !diverged.empty()) {
    return report_.add_failure(fmt::format("the run has diverged by step {}: {}; {} is left as it was",
                                           bound_.position().steps, diverged, printable(checkpoint->path().string())));
  }
  checkpoint->save(state, bound_.position());
  if (caught_signal != 0) {
    log(LogLevel::info, fmt::format("stopped after step {}, and saved {}", bound_.position().steps,
                                    printable(checkpoint->path().string())));
  }
}

void Steps::pass_on_signal() {
  if (caught_signal == 0) return;
  static_cast<void>(std::fflush(nullptr));
  static_cast<void>(std::raise(caught_signal));
}

}  // namespace normrun::tool
