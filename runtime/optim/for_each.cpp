#include "optim/for_each.hpp"

#include "api/internals.hpp"
#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"

namespace normrun::optim {

SetWriter::SetWriter(NodeWriter& writer, int number)
    : writer_(writer), number_(number), length_(fmt::format("length_{}", number)) {
  writer.set_stem(fmt::format("value_{}", number));
}

std::string SetWriter::name_for(const std::string& role) {
  return ports_.emplace_back(writer_.fresh_name(fmt::format("{}_{}", role, number_)));
}

Json SetWriter::input(const std::string& role, DType dtype, const Json& shape) {
  const std::string name = name_for(role);
  writer_.document()["inputs"][name] = {{"shape", shape}, {"dtype", name_of(dtype)}};
  return name;
}

void SetWriter::output(const std::string& role, const Json& value, DType dtype) {
  const std::string name = name_for(role);
  writer_.name_as(value, name);
  writer_.document()["outputs"][name] = {{"dtype", name_of(dtype)}};
}

void SetWriter::update(const Json& input, const Json& next) {
  const std::string name = writer_.fresh_name("next_" + input.get<std::string>());
  writer_.name_as(writer_.apply("identity", {next}), name);
  Json& document = writer_.document();
  document["outputs"][name] = {{"dtype", document["inputs"][input.get<std::string>()]["dtype"]}, {"updates", input}};
}

Json SetWriter::shared(const std::string& name, DType dtype, bool is_on_host) {
  if (writer_.claim(name))
    writer_.document()["inputs"][name] = {{"shape", Json::array()}, {"dtype", name_of(dtype)}, {"host", is_on_host}};
  return name;
}

ForEach::ForEach(const std::function<void(SetWriter&)>& write, int sets, std::int64_t most_length, DType precision,
                 const std::string& device) {
  Json document = {{"version", 1}, {"compute_dtype", name_of(precision)}, {"nodes", Json::array()}};
  NodeWriter writer(document, {});
  Options options{.device = device, .streams = 1};
  std::vector<SetWriter> written;
  for (int number = 0; number < sets; ++number) {
    SetWriter& set = written.emplace_back(writer, number);
    write(set);
    document["symbols"][set.length()] = most_length;
    options.dims[set.length()] = {1, most_length};
  }
  // A cut would send whole tensors through the workspace.
  const Plan plan =
      Internals::compile(Graph::parse(document.dump(), "optimizer"), options, {.cuts = std::vector<int>()});
  ensure(plan.workspace_bytes() == 0, "an optimizer's plan needs a workspace");
  executor_.emplace(plan);
  for (const Slot slot : plan.inputs()) shared_[plan.tensor(slot).name] = slot;
  for (const SetWriter& set : written) {
    for (const std::string& name : set.ports()) shared_.erase(name);
    sets_.push_back({plan.symbol(set.length()),
                     map_to_vector(set.ports(), [&](const std::string& name) { return plan.slot(name); })});
  }
}

void ForEach::share(const std::string& name, double number) {
  if (shared_.contains(name)) executor_->set(shared_[name], number);
}

void ForEach::share(const std::string& name, const void* memory) {
  if (shared_.contains(name)) executor_->bind(shared_[name], memory);
}

void ForEach::begin(void* stream, void* spare) {
  gathered_ = 0;
  has_run_ = false;
  stream_ = stream;
  spares_.assign(sets_.front().tensors.size(), spare);
}

void ForEach::bind(const Set& set, std::int64_t length, std::span<const void* const> tensors) {
  ensure(tensors.size() == set.tensors.size(), "a set has other tensors than its graph");
  executor_->resize(set.length, length);
  for (std::size_t index = 0; index < tensors.size(); ++index) executor_->bind(set.tensors[index], tensors[index]);
}

void ForEach::add(std::int64_t length, std::span<const void* const> tensors) {
  if (length == 0) return;
  if (gathered_ == sets_.size()) run(Overlap::inner);
  bind(sets_[gathered_++], length, tensors);
}

void ForEach::finish() {
  if (gathered_ != 0) run(Overlap::last);
}

void ForEach::run(Overlap overlap) {
  for (const Set& unused : std::span(sets_).subspan(std::exchange(gathered_, 0))) bind(unused, 1, spares_);
  Internals::execute(*executor_, stream_, std::exchange(has_run_, true) ? overlap : Overlap::none);
}

}  // namespace normrun::optim
