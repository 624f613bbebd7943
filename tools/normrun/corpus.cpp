#include <fnmatch.h>

#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "corpus_report.hpp"
#include "isolation.hpp"
#include "progress.hpp"
#include "table.hpp"

namespace normrun::tool {
namespace {

bool matches_any(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return name.find(pattern) != std::string::npos || fnmatch(("*" + pattern + "*").c_str(), name.c_str(), 0) == 0;
  });
}

bool is_filtered_out(const CorpusArguments& asked, const std::string& name) {
  return (!asked.filters.empty() && !matches_any(asked.filters, name)) || matches_any(asked.excluded, name);
}

std::vector<Case> select_cases(const Arguments& arguments, std::vector<Case> cases) {
  const CorpusArguments& asked = arguments.corpus;
  const std::string place = printable(arguments.paths[0].string());
  const std::size_t found = cases.size();
  if (found == 0) refuse(place, "no folder at or below it holds a graph.json");
  std::erase_if(cases, [&](const Case& one) { return is_filtered_out(asked, one.name); });
  std::vector<Case> shard;
  for (int index = asked.shard - 1; index < count_of(cases); index += asked.shards) shard.push_back(cases[index]);
  if (shard.empty()) refuse(place, "the filters and the shard leave none of the {} cases", found);
  return shard;
}

/// Those of `names` that none of `cases` has.
std::vector<std::string> names_missing_from(const std::vector<Case>& cases, std::vector<std::string> names) {
  std::set<std::string> present;
  for (const Case& one : cases) present.insert(one.name);
  std::erase_if(names, [&](const std::string& name) { return present.contains(name); });
  return names;
}

/// A failure for each case of the baseline that the filters select and that is gone. The first shard reports them.
std::vector<CaseReport> vanished_cases(const CorpusArguments& asked, const Baseline& baseline,
                                       const std::vector<Case>& found) {
  std::vector<CaseReport> reports;
  for (const std::string& name : names_missing_from(found, baseline.names())) {
    if (asked.shard == 1 && !is_filtered_out(asked, name))
      reports.push_back(
          {{name, name},
           {Status::failed, "the baseline has this case, and it is gone; --exclude it if that is meant"}});
  }
  return reports;
}

/// What can be refused is refused before the cases run.
void check_report_files(const CorpusArguments& asked, const std::vector<Case>& found) {
  for (const Path& file : {asked.junit, asked.report}) {
    if (file.empty()) continue;
    for (const Case& one : found) {
      for (const Path& read : files_of_case(one.folder)) check_not_overwritten(read, file);
    }
    check_writable(file);
  }
  check_not_overwritten(asked.baseline, asked.junit);
}

void write_reports(const CorpusArguments& asked, const CorpusReport& report,
                   const std::string& reason_to_keep_baseline) {
  if (!asked.junit.empty()) write_file(asked.junit, report.junit());
  if (is_same_file(asked.baseline, asked.report) && !reason_to_keep_baseline.empty()) {
    log(LogLevel::warning, printable(asked.baseline.string()) + " is left as it was, since " + reason_to_keep_baseline);
  } else if (!asked.report.empty()) {
    write_file(asked.report, to_text(report.json()) + "\n");
  }
}

struct ChosenDevice {
  std::string name;
  std::string description;
  std::string processor;
};

/// Settles `auto` once, and fails at once if a device that was asked for is missing.
ChosenDevice settle_device(const Options& options) {
  const auto probe = [&](int /*task*/) -> Reply {
    try {
      Graph graph;
      graph.output("y", graph.identity(graph.input("x", {0}, DType::float32)), DType::float32);
      const Plan plan = Plan::compile(
          graph, {.device = options.device, .streams = options.streams, .cache = false, .threads = options.threads});
      const Device& device = *Internals::state_of(plan).prepared->device;
      return {
          to_text({{"name", plan.device()}, {"description", device.description()}, {"processor", device.processor()}})};
    } catch (const Error& error) {
      return {to_text({{"error", error.what()}, {"kind", error.kind()}})};
    }
  };
  Json answer;
  run_isolated(1, {}, probe, [&](int /*task*/, const Outcome& outcome) {
    if (outcome.end != Outcome::End::replied) fail("device " + printable(options.device), "{}", outcome.text);
    answer = Json::parse(outcome.text);
  });
  if (answer.contains("error")) throw Error(answer["kind"], "", answer["error"]);
  return {answer["name"], answer["description"], answer["processor"]};
}

std::string for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || contains(std::string_view("_-./:=+"), letter);
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  const bool needs_escapes = printable(word) != word;
  std::string quoted = needs_escapes ? "$'" : "'";
  for (const char letter : word) {
    if (needs_escapes && !is_plain(letter))
      quoted += fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
    else
      quoted += letter == '\'' ? R"('\'')" : std::string{letter};
  }
  return quoted + "'";
}

std::string repeat_command(const Path& folder, const CaseSettings& settings, const std::string& program) {
  const Options& options = settings.options;
  std::vector<std::string> words{program, "corpus", (folder.string().starts_with('-') ? "." / folder : folder).string(),
                                 "--device", options.device};
  for (const auto& [name, range] : options.dims)
    words.push_back(fmt::format("--dim={}={}..{}", name, range.least, range.most));
  if (options.streams != Options{}.streams) words.push_back(fmt::format("--streams={}", options.streams));
  if (options.sms != 0) words.push_back(fmt::format("--sms={}", options.sms));
  for (const auto& [flag, is_given] : {std::pair("--no-fuse", !options.fuse),
                                       {"--no-reuse", !options.reuse},
                                       {"--paranoid", settings.paranoid},
                                       {"--check-finite", settings.check_finite}}) {
    if (is_given) words.emplace_back(flag);
  }
  return join(map_to_vector(words, for_shell), " ");
}

CaseResult result_of(const Outcome& outcome) {
  if (outcome.end != Outcome::End::replied)
    return {outcome.end == Outcome::End::crashed ? Status::crashed : Status::timed_out, outcome.text};
  const Json reply = Json::parse(outcome.text);
  return {reply[0], reply[1], false, reply[2], reply[3], reply[4], reply[5], reply[6]};
}

void print_case(const CaseReport& report) {
  constexpr std::array labels{"PASS", "FAIL", "SKIP", "CRASH", "TIMEOUT"};
  const std::string folder = printable(report.subject.folder.string());
  const CaseResult& result = report.result;
  if (report.slower_than)
    fmt::print("SLOWER {}: {:.1f} us against {:.1f}\n", folder, result.microseconds, *report.slower_than);
  fmt::print("{} {}: {}\n", labels.at(static_cast<int>(result.status)), folder,
             result.status == Status::passed ? "compared with " + result.compared_with : result.message);
  if (result.status != Status::passed && result.status != Status::skipped && !report.repeat.empty())
    fmt::print("  repeat: {}\n", report.repeat);
  static_cast<void>(std::fflush(stdout));
}

CaseSettings settings_for(const Arguments& arguments) {
  const CorpusArguments& asked = arguments.corpus;
  CaseSettings settings{arguments.options, {}, arguments.paranoid, arguments.check_finite, asked.record};
  settings.times = arguments.json || !asked.report.empty() || !asked.baseline.empty();
  // Threads that wait for each other do so by spinning, so jobs must not share processors.
  if (settings.options.threads == 0 && asked.jobs > 1)
    settings.options.threads = std::max(static_cast<int>(std::thread::hardware_concurrency()) / asked.jobs, 1);
  return settings;
}

}  // namespace

ExitStatus corpus(const Arguments& arguments) {
  const CorpusArguments& asked = arguments.corpus;
  const std::vector<Case> found = find_cases(arguments.paths);
  const std::vector<Case> cases = select_cases(arguments, found);
  check_report_files(asked, found);
  CaseSettings settings = settings_for(arguments);
  const ChosenDevice device = settle_device(settings.options);
  settings.options.device = device.name;
  const Baseline baseline = asked.baseline.empty() ? Baseline() : Baseline(asked.baseline, device.description);
  if (!asked.baseline.empty() &&
      std::ranges::none_of(cases, [&](const Case& one) { return baseline.microseconds(one.name).has_value(); }))
    refuse(printable(asked.baseline.string()), "it has a time for none of these cases");
  if (!arguments.json) fmt::print("device: {}\n", device.description);

  CorpusReport report{device.description, device.processor,
                      map_to_vector(cases, [](const Case& one) { return CaseReport{one}; })};
  Progress progress("case", count_of(cases));
  int finished = 0;
  const auto work = [&](int index) {
    settings.allowed_microseconds = baseline.allowed_microseconds(cases[index].name);
    const CaseResult result = run_case(cases[index].folder, settings);
    return Reply{to_text({result.status, result.message, result.microseconds, result.spread, result.compared_with,
                          result.warnings, result.margins}),
                 result.is_tainted};
  };
  run_isolated(count_of(cases), {asked.jobs, asked.most_seconds}, work, [&](int index, const Outcome& outcome) {
    const Case& subject = cases[index];
    CaseReport& own = report.cases[index] = {subject, result_of(outcome), outcome.seconds,
                                             repeat_command(subject.folder, settings, arguments.program)};
    if (own.result.microseconds > baseline.allowed_microseconds(subject.name).value_or(HUGE_VAL))
      own.slower_than = baseline.microseconds(subject.name);
    progress.clear();
    if (!arguments.json) print_case(own);
    for (const std::string& warning : own.result.warnings)
      log(LogLevel::warning, printable(subject.folder.string()) + ": " + warning);
    progress.show(++finished);
  });
  progress.clear();

  for (const CaseReport& vanished : vanished_cases(asked, baseline, found)) {
    report.cases.push_back(vanished);
    if (!arguments.json) print_case(vanished);
  }

  const bool ran_any = report.count(Status::skipped) < count_of(cases);
  const bool passed = ran_any && report.count_slower() == 0 &&
                      report.count(Status::passed) + report.count(Status::skipped) == count_of(report.cases);
  const bool ran_all = names_missing_from(cases, baseline.names()) == names_missing_from(found, baseline.names());
  write_reports(asked, report, !passed ? "the run failed" : !ran_all ? "only some of its cases ran" : "");
  fmt::print("{}\n", arguments.json ? to_text(report.json()) : report.summary());
  if (!ran_any) log(LogLevel::warning, "every case was skipped, which counts as a failure");
  return passed ? done : comparison_failed;
}

}  // namespace normrun::tool
