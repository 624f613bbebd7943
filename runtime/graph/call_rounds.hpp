#pragma once

#include "base/field.hpp"
#include "graph/model.hpp"

namespace normrun {

/// A graph that is called. Its own calls have been expanded.
struct CalledGraph {
  /// How messages name the graph.
  std::string label;
  Json document;
  Model model;
};

/// A node with the op "call".
struct GraphCall {
  std::string place;
  /// How messages name the node within its graph.
  std::string label;
  std::int64_t repeat = 1;
  std::string prefix{};
  /// The caller's tensor or number for each bound input, and the caller's name for each output that it takes.
  std::map<std::string, Json> inputs{};
  std::map<std::string, std::string> outputs{};
  /// By input: the output of the previous round that feeds it.
  std::map<std::string, std::string> carry{};
};

GraphCall read_call(const Field& node, const std::string& label, const CalledGraph& called);

/// About how much text one round adds to the caller.
std::int64_t bytes_of_round(const GraphCall& call, const CalledGraph& called);

/// Adds the nodes and tensors of each round to the caller's document.
void add_rounds(Json& caller, const GraphCall& call, const CalledGraph& called);

}  // namespace normrun
