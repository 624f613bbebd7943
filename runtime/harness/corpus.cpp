#include "harness/corpus.hpp"

#include <thread>

#include "base/error.hpp"
#include "base/field.hpp"
#include "base/text.hpp"
#include "harness/finite.hpp"
#include "harness/paranoid.hpp"
#include "harness/verdict.hpp"
#include "tune/cold_timer.hpp"

namespace normrun {
namespace {

namespace fs = std::filesystem;

/// What case.json says.
struct CaseSpec {
  Tolerance tolerance;
  std::int64_t steps = 1;
  std::uint64_t seed = 0;
  std::optional<std::string> skip;
  /// The words that the refusal must contain, if the graph must be refused.
  std::optional<std::vector<std::string>> error;
};

CaseSpec read_spec(const Path& file) {
  CaseSpec spec;
  if (!fs::exists(fs::symlink_status(file))) return spec;
  const std::string place = printable(file.string());
  const Json document = parse_json(read_file(file, largest_graph_bytes), place);
  const Field root(document, place);
  root.allow_only({"rtol", "atol", "steps", "seed", "skip", "error", "doc"});
  for (const auto& [key, tolerance] : {std::pair("rtol", &spec.tolerance.rtol), {"atol", &spec.tolerance.atol}}) {
    if (const auto field = root.find(key); field && tolerance->emplace(field->number()) < 0)
      field->expected("0 or more");
  }
  if (const auto steps = root.find("steps")) spec.steps = steps->integer_from(1);
  if (const auto seed = root.find("seed")) spec.seed = seed->integer_from(0);
  if (const auto skip = root.find("skip")) spec.skip = printable(skip->text());
  if (const auto error = root.find("error")) {
    spec.error = map_to_vector(error->json().is_array() ? error->elements() : std::vector{*error},
                               [](const Field& word) { return word.text(); });
  }
  return spec;
}

void time_case(const Job& job, const CaseSettings& settings, CaseResult& result) {
  constexpr int most_rounds = 5;
  BoundExecutor bound(job.plan(), job.sizes());
  bound.load(job.inputs());
  const Device& device = *Internals::state_of(job.plan()).prepared->device;
  for (int round = 1; round <= most_rounds; ++round) {
    std::vector<double> samples =
        device.time([&](void* stream) { bound.executor().execute(stream); }, thorough_repeats);
    std::ranges::sort(samples);
    result.microseconds = samples[samples.size() / 2];
    result.spread = samples[samples.size() * 3 / 4] - samples[samples.size() / 4];
    if (result.microseconds <= settings.allowed_microseconds.value_or(HUGE_VAL)) return;
    // Whatever else slowed the machine gets time to pass.
    std::this_thread::sleep_for(std::chrono::milliseconds(20 * round));
  }
}

CaseResult judge_values(const Path& folder, const CaseSpec& spec, const CaseSettings& settings) {
  Source source = open_source(folder / "graph.json", settings.options);
  source.overrides = settings.overrides;
  InputSources inputs{.seed = spec.seed};
  if (const auto file = find_tensor_file(folder, "inputs")) inputs.specs = {file->string()};
  const Job job(source, inputs);
  const std::vector<std::string> unused = job.inputs().unused_names();
  if (const std::vector<std::string> drawn = job.inputs().drawn_names(); !unused.empty() && !drawn.empty()) {
    return {Status::failed, fmt::format("its inputs hold {}, which is no input, while {} is drawn{}", quote(unused[0]),
                                        printable(join(drawn)), suggestion(unused[0], drawn))};
  }
  const HostTensors got = job.run(spec.steps);
  if (spec.error) return {Status::failed, "the graph should have been refused, and ran"};

  std::optional<Path> expected = find_tensor_file(folder, "expected");
  if (settings.record)
    write_tensor_file(expected.emplace(expected.value_or(folder / "expected.safetensors")),
                      job.run_reference(spec.steps));
  const std::optional<Expected> values =
      expected ? std::optional<Expected>(std::in_place, job, *expected, expected->filename().string()) : std::nullopt;
  const Verdict verdict = judge_outputs(job, got, values, false, spec.steps, spec.tolerance);
  CaseResult result{.warnings = verdict.warnings};
  for (const std::string& name : unused)
    result.warnings.push_back("its inputs hold " + quote(name) + ", which is no input");
  std::vector<std::string> failures{verdict.failure};
  std::vector<std::string> sources;
  for (const auto& [against, comparisons] : verdict.groups) {
    sources.push_back(against == Verdict::reference ? "the reference device" : against);
    for (const Comparison& comparison : comparisons) {
      // JSON has no infinity.
      result.margins[comparison.name] = std::min(comparison.worst, std::numeric_limits<double>::max());
      if (!comparison.failure.empty()) failures.push_back(quote(comparison.name) + ": " + comparison.failure);
    }
  }
  result.compared_with = sources.empty() ? "nothing" : join(sources, " and ");
  if (settings.paranoid) failures.push_back(find_memory_fault(job, spec.steps));
  if (settings.check_finite) failures.push_back(find_non_finite(job, spec.steps));
  std::erase(failures, "");
  result.status = failures.empty() ? Status::passed : Status::failed;
  result.message = join(failures, "; ");
  if (settings.times && failures.empty()) time_case(job, settings, result);
  return result;
}

CaseResult judge_refusal(const Path& folder, const CaseSpec& spec, const Error& error) {
  if (!spec.error || error.kind() != ErrorKind::bad_input)
    return {Status::failed, error.what(), error.kind() == ErrorKind::resource};
  // The folder's own name must not supply the words.
  std::string message = error.what();
  if (const std::string path = printable(folder.string()); message.starts_with(path)) message.erase(0, path.size());
  for (const std::string& word : *spec.error) {
    if (lowercase(message).find(lowercase(word)) == std::string::npos)
      return {Status::failed, fmt::format("the refusal lacks {}: {}", quote(word), error.what())};
  }
  CaseResult result{.compared_with = "the refusal in case.json"};
  if (const auto unread = find_tensor_file(folder, "expected"))
    result.warnings.push_back(quote(unread->filename().string()) + " is not read");
  return result;
}

CaseResult judge(const Path& folder, const CaseSettings& settings) {
  CaseSpec spec;
  try {
    spec = read_spec(folder / "case.json");
    return spec.skip ? CaseResult{Status::skipped, *spec.skip} : judge_values(folder, spec, settings);
  } catch (const Error& error) {
    return judge_refusal(folder, spec, error);
  } catch (const std::bad_alloc&) {
    return {Status::failed, "out of memory", true};
  }
}

}  // namespace

CaseResult run_case(const Path& folder, const CaseSettings& settings) {
  CaseResult result = judge(folder, settings);
  for (const std::string& name : find_unread_files(folder)) result.warnings.push_back(quote(name) + " is not read");
  return result;
}

}  // namespace normrun
