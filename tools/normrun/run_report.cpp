#include "run_report.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "harness/summary.hpp"

namespace normrun::tool {

RunReport::RunReport(const Job& job, int rank, int ranks) {
  const Internals::PlanState& state = Internals::state_of(job.plan());
  device_ = state.prepared->device->description() + (ranks > 1 ? fmt::format(", rank {} of {}", rank, ranks) : "");
  json_ = {{"device", job.plan().device()},
           {"rank", rank},
           {"ranks", ranks},
           {"hash", state.hash},
           {"cache", state.cache_hit ? "hit" : "miss"},
           {"compiled", state.compiled},
           {"comparisons", Json::array()}};
}

void RunReport::add_output(const std::string& name, const HostTensor& tensor) {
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

void RunReport::add_comparisons(const std::string& against, const std::vector<Comparison>& comparisons) {
  for (const Comparison& comparison : comparisons) {
    const bool passed = comparison.failure.empty();
    passed_ = passed_ && passed;
    json_["comparisons"].push_back({{"output", comparison.name},
                                    {"against", against},
                                    {"passed", passed},
                                    {"failure", comparison.failure},
                                    {"worst", comparison.worst},
                                    {"sample", comparison.sample}});
    const std::string other = against + (comparison.sample.empty() ? "" : " on a sample of " + comparison.sample);
    verdicts_.push_back(
        passed ? fmt::format("ok    {} matches {} (worst error {:.2f} of the tolerance)", quote(comparison.name), other,
                             comparison.worst)
               : fmt::format("FAIL  {} differs from {}: {}", quote(comparison.name), other, comparison.failure));
    if (comparison.zeros_would_pass)
      log(LogLevel::warning, quote(comparison.name) + " is so small that all zeros would pass; lower --atol");
  }
}

void RunReport::add_check(const std::string& name, const std::string& failure) {
  passed_ = passed_ && failure.empty();
  json_["checks"][name] = {{"passed", failure.empty()}, {"failure", failure}};
  verdicts_.push_back(failure.empty() ? fmt::format("ok    --{} found nothing", name)
                                      : fmt::format("FAIL  --{}: {}", name, failure));
}

ExitStatus RunReport::print(bool as_json) {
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

}  // namespace normrun::tool
