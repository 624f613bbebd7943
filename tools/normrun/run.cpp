#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "harness/job.hpp"
#include "harness/summary.hpp"
#include "table.hpp"

namespace normrun::tool {
namespace {

/// Chrome's trace format, which Perfetto opens: one track for each stream.
Json timeline(const Outline& outline, const std::vector<Interval>& intervals) {
  Json events = Json::array();
  for (int stream = 0; stream < outline.streams; ++stream) {
    events.push_back({{"ph", "M"},
                      {"name", "thread_name"},
                      {"pid", 1},
                      {"tid", stream + 1},
                      {"args", {{"name", fmt::format("stream {}", stream)}}}});
  }
  for (std::size_t index = 0; index < intervals.size(); ++index) {
    const Outline::Kernel& kernel = outline.kernels[index];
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

HostTensors execute(const Job& job, const Arguments& arguments) {
  if (arguments.trace.empty()) return job.run(arguments.steps);
  Session session(job.plan(), job.sizes());
  session.load(job.inputs());
  for (std::int64_t step = 1; step < arguments.steps; ++step) session.executor().execute();
  const Outline& outline = Internals::state_of(job.plan()).prepared->executable->outline();
  write_file(arguments.trace, to_text(timeline(outline, Internals::trace(session.executor()))));
  return session.outputs();
}

/// What the run has to say, as text and as JSON.
class Report {
 public:
  explicit Report(const Job& job) {
    const Internals::PlanState& state = Internals::state_of(job.plan());
    device_ = state.prepared->device->description();
    json_ = {{"device", job.plan().device()},
             {"hash", state.hash},
             {"cache", state.cache_hit ? "hit" : "miss"},
             {"compiled", state.compiled},
             {"comparisons", Json::array()}};
  }

  void add_output(const std::string& name, const HostTensor& tensor) {
    const Summary summary = summarize(tensor);
    json_["outputs"][name] = {{"dtype", name_of(tensor.dtype)},
                              {"shape", tensor.shape},
                              {"min", summary.min},
                              {"max", summary.max},
                              {"mean", summary.mean},
                              {"std", summary.deviation},
                              {"nans", summary.nans},
                              {"infinities", summary.infinities}};
    Row& row = rows_.emplace_back(Row{name, name_of(tensor.dtype), format_list(tensor.shape)});
    const bool has_finite = tensor.elements() > summary.nans + summary.infinities;
    for (const double figure : {summary.min, summary.max, summary.mean, summary.deviation})
      row.push_back(has_finite ? fmt::format("{:.6g}", figure) : "-");
    if (summary.nans != 0) row.push_back(fmt::format("{} NaN", summary.nans));
    if (summary.infinities != 0) row.push_back(fmt::format("{} infinite", summary.infinities));
  }

  void add_comparisons(const std::string& against, const std::vector<Comparison>& comparisons) {
    for (const Comparison& comparison : comparisons) {
      const bool passed = comparison.failure.empty();
      passed_ = passed_ && passed;
      json_["comparisons"].push_back({{"output", comparison.name},
                                      {"against", against},
                                      {"passed", passed},
                                      {"failure", comparison.failure},
                                      {"worst", comparison.worst}});
      verdicts_.push_back(
          passed ? fmt::format("ok    {} matches {} (worst error {:.2f} of the tolerance)", quote(comparison.name),
                               against, comparison.worst)
                 : fmt::format("FAIL  {} differs from {}: {}", quote(comparison.name), against, comparison.failure));
      if (comparison.zeros_would_pass)
        log(LogLevel::warning, quote(comparison.name) + " is so small that all zeros would pass; lower --atol");
    }
  }

  ExitStatus print(bool as_json) {
    json_["passed"] = passed_;
    if (as_json) {
      print_json(json_);
    } else {
      fmt::print("device: {}\n", device_);
      print_table(rows_);
      for (const std::string& verdict : verdicts_) fmt::print("{}\n", verdict);
    }
    return passed_ ? done : comparison_failed;
  }

  bool passed() const { return passed_; }

 private:
  std::string device_;
  Json json_;
  std::vector<Row> rows_{{"output", "dtype", "shape", "min", "max", "mean", "std"}};
  std::vector<std::string> verdicts_;
  bool passed_ = true;
};

}  // namespace

ExitStatus run(const Arguments& arguments) {
  const Job job(open_source(arguments.paths[0], arguments.options), arguments.inputs, arguments.seed);
  // What can be refused is refused before the run, which may be long.
  if (!arguments.output.empty()) {
    check_tensor_path(arguments.output, keys_of(Internals::state_of(job.plan()).model->outputs));
    check_writable(arguments.output);
  }
  const HostTensors expected = arguments.expect.empty() ? HostTensors{} : job.read_expected(arguments.expect);
  const HostTensors outputs = execute(job, arguments);

  Report report(job);
  for (const auto& [name, tensor] : outputs) {
    report.add_output(name, tensor);
    if (!expected.empty() && !expected.contains(name))
      log(LogLevel::warning, quote(name) + " is not in the expected file, and is not compared");
  }
  report.add_comparisons(printable(arguments.expect.string()), compare_all(outputs, expected, arguments.tolerance));
  if (arguments.verify)
    report.add_comparisons("the reference",
                           compare_all(outputs, job.run_reference(arguments.steps), arguments.tolerance));

  // Results that failed are still worth a look, but must not replace a file that is there.
  if (!report.passed() && std::filesystem::is_regular_file(arguments.output)) {
    log(LogLevel::warning, printable(arguments.output.string()) + " is left as it was, since a comparison failed");
  } else if (!arguments.output.empty()) {
    write_tensor_file(arguments.output, outputs);
  }
  return report.print(arguments.json);
}

}  // namespace normrun::tool
