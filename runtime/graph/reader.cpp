#include "graph/reader.hpp"

#include "base/algorithms.hpp"
#include "base/text.hpp"
#include "graph/calls.hpp"
#include "graph/node_reader.hpp"
#include "graph/tensor_reader.hpp"
#include "graph/wiring.hpp"

namespace normrun {
namespace {

void check_version(const Field& root) {
  const Field version = root.at("version");
  if (version.integer_from(1) > graph_version) {
    version.refuse("version {} is newer than this normrun, which reads version {}", version.integer(), graph_version);
  }
}

TensorSpecs read_tensors(const Field& root, const std::string& key, TensorRole role, const Model& model) {
  TensorSpecs specs;
  if (const auto section = root.find(key)) {
    for (const auto& [name, field] : section->members()) specs.emplace(name, read_tensor(field, role, model));
  }
  return specs;
}

}  // namespace

Model read_model(const Json& document, const std::string& source, const Signatures& ops) {
  const Field root(document, source);
  // A newer file may hold keys that are unknown here, and its version is the better message.
  if (root.find("version")) check_version(root);
  root.allow_only({"version", "symbols", "defines", "graphs", "inputs", "intermediates", "nodes", "outputs",
                   "compute_dtype", "name", "doc", "$schema"});
  check_version(root);
  if (needs_expansion(document)) return read_model(expand_calls(document, source, ops), source, ops);

  const Field nodes = root.at("nodes");
  if (nodes.json().size() > most_nodes) nodes.refuse("{} nodes are over the limit of 100,000", nodes.json().size());

  Model model;
  model.source = source;
  model.compute_dtype = read_compute_dtype(root);
  if (const auto symbols = root.find("symbols")) {
    for (const auto& [name, field] : symbols->members()) model.symbols.emplace(name, field.integer_from(0));
  }
  model.inputs = read_tensors(root, "inputs", TensorRole::input, model);
  model.intermediates = read_tensors(root, "intermediates", TensorRole::intermediate, model);
  model.outputs = read_tensors(root, "outputs", TensorRole::output, model);
  if (model.outputs.empty()) root.at("outputs").refuse("a graph needs at least one output");
  for (const Field& field : nodes.elements())
    model.nodes.push_back(read_node(field, count_of(model.nodes), model, ops));

  check_declarations(model);
  sort_nodes(model);
  return model;
}

}  // namespace normrun
