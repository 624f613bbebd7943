#include "harness/verdict.hpp"

#include <cmath>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "harness/against_reference.hpp"

namespace normrun {
namespace {

/// Adds a failure or warnings where comparisons passed that any result, or many wrong ones, would pass.
void weigh_evidence(Verdict& verdict) {
  std::int64_t numbers = 0;
  std::vector<std::string> only_nan;
  for (const Verdict::Group& group : verdict.groups) {
    for (const Comparison& comparison : group.comparisons) {
      numbers += comparison.numbers;
      if (comparison.numbers == 0 && comparison.nans != 0) append_once(only_nan, quote(comparison.name));
      if (comparison.zeros_would_pass)
        append_once(verdict.warnings, quote(comparison.name) + " is so small that all zeros would pass; lower atol");
    }
  }
  if (verdict.groups.empty()) {
    verdict.failure = "nothing was compared: the reference device can be judged only by a file of expected values";
  } else if (numbers == 0 && !only_nan.empty()) {
    verdict.failure = fmt::format("nothing but NaN was compared, in {}; give inputs for which the graph gives numbers",
                                  join(only_nan));
  } else if (!only_nan.empty()) {
    verdict.warnings.push_back("nothing but NaN was compared in " + join(only_nan));
  }
}

}  // namespace

Expected::Expected(const Job& job, const Path& file, const std::string& label)
    : name(printable(label)), tensors(job.read_expected(file, &strays)) {}

Verdict judge_outputs(const Job& job, const HostTensors& outputs, const std::optional<Expected>& expected, bool verify,
                      std::int64_t steps, const Tolerance& tolerance) {
  Verdict verdict;
  const bool is_reference = job.plan().device() == "reference";
  HostTensors lacking;
  if (expected) {
    std::vector<Comparison> comparisons = compare_with_expected(job, outputs, expected->tensors, steps, tolerance);
    for (const std::string& stray : expected->strays)
      comparisons.push_back({stray, "no output has this name" + suggestion(stray, keys_of(outputs)), HUGE_VAL});
    verdict.groups.push_back({expected->name, std::move(comparisons)});
    for (const auto& [name, tensor] : outputs) {
      if (expected->tensors.contains(name)) continue;
      lacking.emplace(name, tensor);
      verdict.warnings.push_back(fmt::format("{} lacks the output {}, which is compared with {}", expected->name,
                                             quote(name), is_reference ? "nothing" : "the reference device"));
    }
  }
  if (!is_reference) {
    std::vector<Comparison> comparisons =
        compare_with_reference(job, verify || !expected ? outputs : lacking, steps, tolerance);
    if (!comparisons.empty()) verdict.groups.push_back({std::string(Verdict::reference), std::move(comparisons)});
  }
  weigh_evidence(verdict);
  return verdict;
}

}  // namespace normrun
