#include "harness/corpus.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "table.hpp"

namespace normrun::tool {
namespace {

std::string xml_text(const std::string& text) {
  // The trip through JSON replaces bytes that are not UTF-8.
  std::string escaped;
  for (const char letter : Json::parse(to_text(printable(text))).get<std::string>()) {
    escaped += contains(std::string_view("<>&\"'"), letter) ? fmt::format("&#{};", static_cast<int>(letter))
                                                            : std::string{letter};
  }
  return escaped;
}

std::string junit_report(const std::vector<CaseResult>& results, std::int64_t failed) {
  std::string text = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"normrun corpus\" tests=\"{}\" failures=\"{}\">\n",
      results.size(), failed);
  for (const CaseResult& result : results) {
    text += fmt::format(R"(  <testcase classname="{}" name="{}" time="{:.3f}">)",
                        xml_text(result.folder.parent_path().string()), xml_text(result.folder.filename().string()),
                        result.seconds);
    if (!result.failure.empty()) text += fmt::format(R"(<failure message="{}"/>)", xml_text(result.failure));
    text += "</testcase>\n";
  }
  return text + "</testsuite>\n";
}

/// Settles `auto` once, and fails at once if a device that was asked for is missing.
std::string settle_device(const Options& options) {
  Graph graph;
  graph.output("y", graph.identity(graph.input("x", {0}, DType::float32)), DType::float32);
  return Plan::compile(graph, {.device = options.device, .cache = false}).device();
}

}  // namespace

ExitStatus corpus(const Arguments& arguments) {
  const std::vector<Path> folders = find_cases(arguments.paths);
  if (folders.empty()) refuse(printable(arguments.paths[0].string()), "no folder at or below it holds a graph.json");
  if (!arguments.junit.empty()) check_writable(arguments.junit);
  Options options = arguments.options;
  options.device = settle_device(options);
  if (!arguments.json) fmt::print("device: {}\n", options.device);

  std::vector<CaseResult> results;
  Json cases = Json::array();
  for (const Path& folder : folders) {
    const CaseResult& result = results.emplace_back(run_case(folder, options));
    cases.push_back({{"folder", folder.string()},
                     {"passed", result.failure.empty()},
                     {"failure", result.failure},
                     {"seconds", result.seconds}});
    if (!arguments.json && !result.failure.empty())
      fmt::print("FAIL {}: {}\n", printable(folder.string()), result.failure);
  }
  const auto failed = std::ranges::count_if(results, [](const CaseResult& result) { return !result.failure.empty(); });
  if (!arguments.junit.empty()) write_file(arguments.junit, junit_report(results, failed));
  if (arguments.json) {
    print_json(
        {{"device", options.device}, {"passed", count_of(results) - failed}, {"failed", failed}, {"cases", cases}});
  } else {
    fmt::print("{} passed, {} failed\n", count_of(results) - failed, failed);
  }
  return failed == 0 ? done : comparison_failed;
}

}  // namespace normrun::tool
