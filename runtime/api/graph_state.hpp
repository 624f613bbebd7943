#pragma once

#include <normrun/graph.hpp>

#include "base/json.hpp"
#include "graph/model.hpp"

namespace normrun {

/// Built graphs are JSON too, so that one reader checks them all.
struct Graph::State {
  Json document = {
      {"version", graph_version}, {"inputs", Json::object()}, {"nodes", Json::array()}, {"outputs", Json::object()}};
  std::string source = "graph";
  std::vector<std::filesystem::path> called_files;
  /// What reading the document gave, until it changes.
  std::shared_ptr<const Model> model;
  /// By `Tensor::id`.
  std::vector<std::string> names;
  /// By tensor name, so that renaming one takes no search: its ids, and those of the first `indexed_nodes` that use it.
  std::map<std::string, std::vector<int>> handles;
  std::map<std::string, std::vector<std::size_t>> mentions;
  std::size_t indexed_nodes = 0;

  Json& edit() {
    model = nullptr;
    return document;
  }
  Tensor handle(const std::string& name);
  const std::string& name_of(Tensor tensor) const;
  /// A tensor's name, a number, or null for nothing.
  Json operand(const Port& port) const;
  void rename(std::string from, const std::string& to);
  /// Takes inputs in port order and returns one tensor for each output port.
  std::vector<Tensor> add_node(const std::string& op, const std::vector<Port>& inputs, Json node = Json::object());
};

Json to_json(DType dtype);
Json to_json(const Dim& dim);
Json to_json(const Dims& dims);

}  // namespace normrun
