#include "corpus_report.hpp"

#include "base/error.hpp"
#include "base/field.hpp"
#include "base/text.hpp"

namespace normrun::tool {
namespace {

std::string xml_text(const std::string& text) {
  // The trip through JSON replaces bytes that are not UTF-8.
  std::string escaped;
  for (const char letter : Json::parse(to_text(printable(text))).get<std::string>()) {
    escaped += contains(std::string_view("<>&\"'"), letter) ? fmt::format("&#{};", static_cast<int>(letter))
                                                            : std::string{letter};
    // XML has no U+FFFE or U+FFFF either.
    if (escaped.ends_with("\xef\xbf\xbe") || escaped.ends_with("\xef\xbf\xbf")) escaped.back() = '\xbd';
  }
  return escaped;
}

std::string junit_verdict(const CaseReport& report) {
  const auto element = [&](const char* tag, const std::string& message) {
    return fmt::format(R"(<{0} message="{1}">{2}</{0}>)", tag, xml_text(message), xml_text(report.repeat));
  };
  if (report.slower_than)
    return element("failure",
                   fmt::format("slower: {:.1f} us against {:.1f}", report.result.microseconds, *report.slower_than));
  const Status status = report.result.status;
  if (status == Status::passed) {
    std::vector<std::string> notes{"compared with " + report.result.compared_with};
    append_all(notes, report.result.warnings);
    return "<system-out>" + xml_text(join(notes, "; ")) + "</system-out>";
  }
  return element(status == Status::failed    ? "failure"
                 : status == Status::skipped ? "skipped"
                                             : "error",
                 report.result.message);
}

}  // namespace

std::int64_t CorpusReport::count(Status status) const {
  return std::ranges::count(cases, status, [](const CaseReport& report) { return report.result.status; });
}

std::int64_t CorpusReport::count_slower() const {
  return std::ranges::count_if(cases, [](const CaseReport& report) { return report.slower_than.has_value(); });
}

std::string CorpusReport::summary() const {
  return fmt::format("{} passed, {} failed, {} skipped, {} crashed, {} timed out{}", count(Status::passed),
                     count(Status::failed), count(Status::skipped), count(Status::crashed), count(Status::timed_out),
                     count_slower() != 0 ? fmt::format("; {} slower than the baseline", count_slower()) : "");
}

Json CorpusReport::json() const {
  Json report = {
      {"version", NORMRUN_VERSION}, {"device", device}, {"processor", processor}, {"slower", count_slower()}};
  for (int status = 0; status < count_of(status_names); ++status)
    report[status_names.at(status)] = count(Status{status});
  report["cases"] = map_to_vector(cases, [](const CaseReport& one) {
    Json entry = {{"name", one.subject.name},
                  {"folder", one.subject.folder.string()},
                  {"status", status_names.at(static_cast<int>(one.result.status))},
                  {"message", one.result.message},
                  {"compared_with", one.result.compared_with},
                  {"warnings", one.result.warnings},
                  {"margins", one.result.margins},
                  {"repeat", one.repeat},
                  {"seconds", one.seconds},
                  {"slower", one.slower_than.has_value()}};
    if (one.result.microseconds != 0)
      entry.update({{"median_us", one.result.microseconds}, {"spread_us", one.result.spread}});
    return entry;
  });
  return report;
}

std::string CorpusReport::junit() const {
  std::string text = fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="normrun corpus" tests="{}" failures="{}" errors="{}" skipped="{}">
  <properties>
    <property name="version" value="{}"/>
    <property name="device" value="{}"/>
    <property name="processor" value="{}"/>
  </properties>
)",
                                 cases.size(), count(Status::failed) + count_slower(),
                                 count(Status::crashed) + count(Status::timed_out), count(Status::skipped),
                                 NORMRUN_VERSION, xml_text(device), xml_text(processor));
  for (const CaseReport& report : cases) {
    const Path name = report.subject.name;
    text += fmt::format("  <testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\">{}</testcase>\n",
                        xml_text(name.has_parent_path() ? name.parent_path().string() : "corpus"),
                        xml_text(name.filename().string()), report.seconds, junit_verdict(report));
  }
  return text + "</testsuite>\n";
}

Baseline::Baseline(const Path& file, const std::string& device) {
  const std::string place = printable(file.string());
  const Json document = parse_json(read_file(file, largest_graph_bytes), place);
  const Field report(document, place);
  if (report.at("device").text() != device)
    report.refuse("it was timed on {}, and this run is on {}", quote(report.at("device").text()), quote(device));
  for (const Field& entry : report.at("cases").elements()) {
    names_.push_back(entry.at("name").text());
    if (entry.find("median_us"))
      times_[entry.at("name").text()] = {entry.at("median_us").number(), entry.at("spread_us").number()};
  }
}

std::optional<double> Baseline::microseconds(const std::string& name) const {
  return times_.contains(name) ? std::optional(times_.at(name).first) : std::nullopt;
}

std::optional<double> Baseline::allowed_microseconds(const std::string& name) const {
  if (!times_.contains(name)) return std::nullopt;
  const auto [median, spread] = times_.at(name);
  return 1.3 * median + 3 * spread + 5;
}

}  // namespace normrun::tool
