#include "harness/corpus.hpp"

#include <chrono>

#include "base/field.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

namespace fs = std::filesystem;

struct Case {
  Tolerance tolerance;
  std::int64_t steps = 1;
  /// The words that the refusal must contain, if the graph must be refused.
  std::optional<std::vector<std::string>> error;
};

Case read_case(const Path& file) {
  Case result;
  if (!fs::exists(file)) return result;
  const std::string place = printable(file.string());
  const Json document = parse_json(read_file(file, largest_graph_bytes), place);
  const Field root(document, place);
  root.allow_only({"rtol", "atol", "steps", "error", "doc"});
  if (const auto rtol = root.find("rtol")) result.tolerance.rtol = rtol->number();
  if (const auto atol = root.find("atol")) result.tolerance.atol = atol->number();
  if (const auto steps = root.find("steps")) result.steps = steps->integer_from(1);
  if (const auto error = root.find("error")) {
    result.error = map_to_vector(error->json().is_array() ? error->elements() : std::vector{*error},
                                 [](const Field& word) { return word.text(); });
  }
  return result;
}

std::string judge_values(const Path& folder, const Case& spec, const Options& options, const Provisions& provisions) {
  const Path inputs = folder / "inputs.safetensors";
  const Path expected = folder / "expected.safetensors";
  Source source = open_source(folder / "graph.json", options);
  source.provisions = provisions;
  const Job job(source, fs::exists(inputs) ? std::vector{inputs.string()} : std::vector<std::string>{}, 0);
  const HostTensors got = job.run(spec.steps);
  if (spec.error) return "the graph should have been refused, and ran";
  for (const Comparison& comparison : compare_all(
           got, fs::exists(expected) ? job.read_expected(expected) : job.run_reference(spec.steps), spec.tolerance)) {
    if (!comparison.failure.empty()) return quote(comparison.name) + ": " + comparison.failure;
  }
  return {};
}

std::string judge_refusal(const Path& folder, const Case& spec, const Error& error) {
  if (!spec.error || error.kind() != ErrorKind::bad_input) return error.what();
  // The folder's own name must not supply the words.
  std::string message = error.what();
  if (const std::string path = printable(folder.string()); message.starts_with(path)) message.erase(0, path.size());
  for (const std::string& word : *spec.error) {
    if (lowercase(message).find(lowercase(word)) == std::string::npos)
      return fmt::format("the refusal lacks {}: {}", quote(word), error.what());
  }
  return {};
}

}  // namespace

std::vector<Path> find_cases(const std::vector<Path>& roots) {
  std::vector<Path> folders;
  for (const Path& root : roots) {
    if (!fs::is_directory(root)) refuse(printable(root.string()), "is not a folder");
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
      if (entry.path().filename() == "graph.json") folders.push_back(entry.path().parent_path());
    }
  }
  std::ranges::sort(folders);
  folders.erase(std::unique(folders.begin(), folders.end()), folders.end());
  return folders;
}

CaseResult run_case(const Path& folder, const Options& options, const Provisions& provisions) {
  const auto start = std::chrono::steady_clock::now();
  Case spec;
  std::string failure;
  try {
    spec = read_case(folder / "case.json");
    failure = judge_values(folder, spec, options, provisions);
  } catch (const Error& error) {
    failure = judge_refusal(folder, spec, error);
  }
  return {folder, failure, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
}

}  // namespace normrun
