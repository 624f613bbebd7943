#include "api/graph_state.hpp"
#include "api/internals.hpp"
#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "cudnn/import.hpp"
#include "grad/grad.hpp"
#include "graph/called_files.hpp"
#include "graph/calls.hpp"
#include "graph/canonical.hpp"
#include "graph/defines.hpp"
#include "graph/numbers.hpp"
#include "graph/reader.hpp"
#include "graph/tensor_reader.hpp"
#include "graph/writer.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

template <class TensorOptions>
Json tensor_spec(DType dtype, const TensorOptions& options) {
  Json spec = {{"dtype", name_of(dtype)}};
  if (options.layout) spec["layout"] = layout_names().at(static_cast<std::size_t>(*options.layout));
  if (options.strides) spec["strides"] = *options.strides;
  if (options.uid) spec["uid"] = *options.uid;
  return spec;
}

bool has_entry(const Json& document, const char* section, const std::string& name) {
  return document.contains(section) && document[section].contains(name);
}

void add_entry(Json& document, const char* section, const std::string& name, Json value) {
  if (has_entry(document, section, name)) refuse(std::string("graph, ") + section, "duplicate name {}", quote(name));
  document[section][name] = std::move(value);
}

}  // namespace

Json to_json(DType dtype) { return name_of(dtype); }

Json to_json(const Dim& dim) {
  return std::visit([](const auto& value) { return Json(value); }, dim);
}

Json to_json(const Dims& dims) {
  return map_to_vector(dims, [](const Dim& dim) { return to_json(dim); });
}

Tensor Graph::State::handle(const std::string& name) {
  handles[name].push_back(count_of(names));
  names.push_back(name);
  return {count_of(names) - 1};
}

const std::string& Graph::State::name_of(Tensor tensor) const {
  if (tensor.id < 0 || tensor.id >= count_of(names)) refuse(source, "a tensor was used that this graph has not made");
  return names[tensor.id];
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): `from` may lie in `names`, which this overwrites.
void Graph::State::rename(const std::string from, const std::string& to) {
  Json& nodes = edit()["nodes"];
  for (; indexed_nodes < nodes.size(); ++indexed_nodes) {
    for (const char* side : {"inputs", "outputs"}) {
      for (const Json& port : nodes[indexed_nodes][side]) {
        if (port.is_string()) mentions[port].push_back(indexed_nodes);
      }
    }
  }
  for (const std::size_t index : std::exchange(mentions[from], {})) {
    for (const char* side : {"inputs", "outputs"})
      std::replace(nodes[index][side].begin(), nodes[index][side].end(), Json(from), Json(to));
    mentions[to].push_back(index);
  }
  for (const int id : std::exchange(handles[from], {})) {
    names[id] = to;
    handles[to].push_back(id);
  }
}

Graph::Graph() : state_(std::make_unique<State>()) {}
Graph::Graph(const Graph& other) : state_(std::make_unique<State>(*other.state_)) {}
Graph::~Graph() = default;

Graph& Graph::operator=(const Graph& other) {
  if (this != &other) *state_ = *other.state_;
  return *this;
}

Graph Graph::load(const std::filesystem::path& file) {
  return parse(read_file(file, largest_graph_bytes), file.string());
}

Graph Graph::parse(std::string_view json, const std::string& source) {
  Graph graph;
  State& state = *graph.state_;
  state.source = printable(source);
  if (std::ssize(json) > largest_graph_bytes)
    refuse(state.source, "is larger than the limit of {} MiB", largest_graph_bytes >> 20);
  state.document = parse_json(json, state.source, most_nodes);
  if (cudnn::is_frontend_graph(state.document)) state.document = cudnn::import_graph(state.document, state.source);
  state.called_files = embed_called_files(state.document, source);
  state.model = Internals::model_of(graph);
  return graph;
}

std::shared_ptr<const Model> Internals::model_of(const Graph& graph) {
  const Graph::State& state = *graph.state_;
  return state.model ? state.model : std::make_shared<Model>(read_model(state.document, state.source, all_ops()));
}

const std::vector<Path>& Internals::called_files_of(const Graph& graph) { return graph.state_->called_files; }

std::string Graph::to_json() const { return format_graph(state_->document); }
void Graph::save(const std::filesystem::path& file) const { write_file(file, to_json()); }
void Graph::validate() const { lower(*Internals::model_of(*this), Options{}); }
std::string Graph::hash() const { return graph_hash(*Internals::model_of(*this)); }

void Graph::define(const std::string& name, const std::string& value) {
  set_define(state_->edit(), state_->source, name, value);
}

Graph Graph::expanded() const {
  Graph result = *this;
  if (needs_expansion(state_->document))
    result.state_->document = expand_calls(state_->document, state_->source, all_ops());
  return result;
}

Graph Graph::grad(const std::vector<std::string>& of, const std::vector<std::string>& wrt,
                  const GradOptions& options) const {
  Graph result;
  result.state_->source = state_->source + " with gradients";
  result.state_->document = differentiate(expanded().state_->document, *Internals::model_of(*this), of, wrt, options);
  return result;
}

Dim Graph::symbol(const std::string& name, std::int64_t default_size) {
  add_entry(state_->edit(), "symbols", name, default_size);
  return name;
}

Tensor Graph::input(const std::string& name, const Dims& shape, DType dtype, const InputOptions& options) {
  Json spec = tensor_spec(dtype, options);
  spec["shape"] = normrun::to_json(shape);
  if (options.host) spec["host"] = true;
  if (options.value) {
    const Json numbers = map_to_vector(*options.value, number_to_json);
    spec["value"] = numbers.size() == 1 ? numbers[0] : numbers;
  }
  add_entry(state_->edit(), "inputs", name, std::move(spec));
  return state_->handle(name);
}

void Graph::output(const std::string& name, Tensor tensor, DType dtype, const OutputOptions& options) {
  const auto is_declared = [&](const char* section) {
    return has_entry(state_->document, section, state_->name_of(tensor));
  };
  if (is_declared("inputs") || is_declared("outputs") || is_declared("intermediates")) tensor = identity(tensor);
  Json spec = tensor_spec(dtype, options);
  if (options.shape) spec["shape"] = normrun::to_json(*options.shape);
  if (options.updates) spec["updates"] = state_->name_of(*options.updates);
  add_entry(state_->edit(), "outputs", name, std::move(spec));

  state_->rename(state_->name_of(tensor), name);
}

Tensor Graph::declare(Tensor tensor, DType dtype) {
  add_entry(state_->edit(), "intermediates", state_->name_of(tensor), {{"dtype", name_of(dtype)}});
  return tensor;
}

Tensor Graph::tensor(const std::string& name) { return state_->handle(name); }

}  // namespace normrun
