// A plan file is a line that names its version, then two sealed sets of records: the graph with its options, which
// every later release must open, and the kernels, which are only an offer.
#include "api/plan_file.hpp"

#include "base/field.hpp"
#include "base/little_endian.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

constexpr std::string_view any_version = "normrun plan ";
constexpr std::string_view first_line = "normrun plan 1\n";
constexpr std::int64_t largest_plan_bytes = std::int64_t{1} << 30;
constexpr int length_bytes = 8;

Json settings_of(const Internals::PlanState& state, const SavedKernels& kernels) {
  Json settings = {{"fuse", state.options.fuse},
                   {"reuse", state.options.reuse},
                   {"streams", state.options.streams},
                   {"dims", Json::object()}};
  for (const Symbol& symbol : state.program().symbols)
    settings["dims"][symbol.name] = {{"least", symbol.least}, {"most", symbol.most}};
  if (state.options.sms != 0) settings["sms"] = state.options.sms;
  if (!kernels.target.empty())
    settings.update({{"target", kernels.target}, {"schedules", kernels.schedules}, {"cuts", kernels.cuts}});
  return settings;
}

int small_count(const Field& field, std::int64_t most = INT32_MAX) {
  if (field.integer_from(1) > most) field.expected(fmt::format("{} or less", most));
  return static_cast<int>(field.integer());
}

void apply_settings(const Field& settings, Source& source) {
  source.options.fuse = settings.at("fuse").boolean();
  source.options.reuse = settings.at("reuse").boolean();
  source.options.streams = small_count(settings.at("streams"));
  if (const auto sms = settings.find("sms"); sms && source.options.sms == 0) source.options.sms = small_count(*sms);
  source.options.dims.clear();
  for (const auto& [name, range] : settings.at("dims").members())
    source.options.dims[name] = {range.at("least").integer(), range.at("most").integer()};
  for (const auto& [name, asked] : source.asked) {
    const auto own = source.options.dims.find(name);
    if (own == source.options.dims.end()) settings.refuse("{}", unknown("symbol", name, keys_of(source.options.dims)));
    if (asked.least < own->second.least || asked.most > own->second.most) {
      settings.refuse("it was compiled for {} in {}..{}, and serves no other size", quote(name), own->second.least,
                      own->second.most);
    }
  }
  if (const auto target = settings.find("target")) {
    for (const auto& [key, number] : target->members())
      source.overrides.saved.target[key] = small_count(number, key == "multiprocessors" ? 4096 : INT32_MAX);
  }
  if (const auto cuts = settings.find("cuts"))
    source.overrides.saved.cuts = map_to_vector(cuts->elements(), [](const Field& cut) { return small_count(cut); });
  if (const auto schedules = settings.find("schedules")) {
    source.overrides.saved.schedules = map_to_vector(schedules->elements(), [](const Field& kernel) {
      return map_to_vector(kernel.elements(), [](const Field& schedule) { return schedule.text(); });
    });
  }
}

}  // namespace

Source parse_source(std::string_view bytes, const std::string& name, const Options& options) {
  if (!bytes.starts_with(any_version)) return {Graph::parse(bytes, name), options};
  const std::string place = printable(name);
  if (!bytes.starts_with(first_line)) {
    const std::string_view version = bytes.substr(0, bytes.find('\n')).substr(any_version.size());
    refuse(place, "it is a plan file of version {}, and this normrun reads version 1", quote(version));
  }
  bytes.remove_prefix(first_line.size());
  const std::uint64_t length = from_little_endian(bytes.substr(0, length_bytes));
  bytes.remove_prefix(std::min<std::size_t>(length_bytes, bytes.size()));
  std::optional<Records> head = unseal(bytes.substr(0, length));
  if (!head) refuse(place, "the plan file is cut short or damaged");

  Source source{Graph::parse((*head)["graph"], name), options};
  const Json settings = parse_json((*head)["settings"], place);
  apply_settings({settings, place}, source);
  std::optional<Records> images = unseal(bytes.substr(std::min<std::uint64_t>(length, bytes.size())));
  if (!images) log(LogLevel::warning, place + ": its kernels are damaged, and are rebuilt from its graph");
  source.overrides.saved.images = std::move(images).value_or(Records{});
  return source;
}

std::string read_source(const Path& file) {
  // A graph has the lower limit, which must hold before the file is read. A pipe can be read only once.
  std::error_code ignored;
  const bool is_large = std::filesystem::is_regular_file(file, ignored) && InputFile(file).size() > largest_graph_bytes;
  const bool is_large_plan = is_large && InputFile(file).read(0, any_version.size()) == any_version;
  return read_file(file, is_large_plan ? largest_plan_bytes : largest_graph_bytes);
}

Source open_source(const Path& file, const Options& options) {
  return parse_source(read_source(file), file.string(), options);
}

Plan Plan::load(const std::filesystem::path& file, const Options& options) {
  return open_source(file, options).compile();
}

void Plan::save(const std::filesystem::path& file) const {
  const SavedKernels kernels = state_->prepared->executable->saved_kernels(true);
  const std::string head =
      seal({{"graph", state_->graph.expanded().to_json()}, {"settings", to_text(settings_of(*state_, kernels))}});
  write_file(file, std::string(first_line) + to_little_endian(head.size(), length_bytes) + head + seal(kernels.images));
}

}  // namespace normrun
