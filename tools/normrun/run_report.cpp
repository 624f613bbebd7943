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
           {"comparisons", Json::array()},
           {"failures", Json::array()}};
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

void RunReport::add_verdict(const Verdict& verdict) {
  for (const auto& [against, comparisons] : verdict.groups) {
    for (const Comparison& comparison : comparisons) add_comparison(against, comparison);
  }
  if (!verdict.failure.empty()) add_failure(verdict.failure);
  for (const std::string& warning : verdict.warnings) log(LogLevel::warning, warning);
}

void RunReport::add_failure(const std::string& failure) {
  passed_ = false;
  json_["failures"].push_back(failure);
  verdicts_.push_back("FAIL  " + failure);
}

void RunReport::add_comparison(const std::string& against, const Comparison& comparison) {
  const bool passed = comparison.failure.empty();
  passed_ = passed_ && passed;
  json_["comparisons"].push_back({{"output", comparison.name},
                                  {"against", against},
                                  {"passed", passed},
                                  {"failure", comparison.failure},
                                  {"worst", comparison.worst},
                                  {"excused", comparison.excused},
                                  {"sample", comparison.sample}});
  const std::string other = against + (comparison.sample.empty() ? "" : " on a sample of " + comparison.sample);
  const std::string excused =
      comparison.excused == 0
          ? ""
          : fmt::format(", apart from {} where a declared rounding fell the other way", comparison.excused);
  verdicts_.push_back(
      passed ? fmt::format("ok    {} matches {} (worst error {:.2f} of the tolerance{})", quote(comparison.name), other,
                           comparison.worst, excused)
             : fmt::format("FAIL  {} differs from {}: {}", quote(comparison.name), other, comparison.failure));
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
