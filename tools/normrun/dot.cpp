#include "dot.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/text.hpp"

namespace normrun::tool {
namespace {

/// Graphviz reads backslash escapes and HTML entities in labels.
std::string label(const std::string& text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    escaped += letter == '&'                     ? "&amp;"
               : letter == '"' || letter == '\\' ? std::string{'\\', letter}
                                                 : std::string{letter};
  }
  return "label=\"" + escaped + '"';
}

/// A node's work may be spread over several kernels, and it is drawn in each.
using Drawn = std::vector<std::vector<std::string>>;

std::string draw_streams(const Model& model, const PlanSummary& summary, Drawn& drawn) {
  std::vector<std::string> streams(summary.streams);
  for (int index = 0; index < count_of(summary.kernels); ++index) {
    const PlanSummary::Kernel& kernel = summary.kernels[index];
    std::string& text = streams[kernel.stream];
    text += fmt::format("    subgraph cluster_kernel_{} {{\n      {}; style=filled; fillcolor=aliceblue;\n", index,
                        label(fmt::format("{}: {}", index, kernel.name)));
    if (kernel.nodes.empty()) text += fmt::format("      copy_{} [label=copy];\n", index);
    for (const int node : kernel.nodes) {
      text += fmt::format("      {} [{}];\n", drawn[node].emplace_back(fmt::format("node_{}_{}", node, index)),
                          label(model.nodes[node].title));
    }
    text += "    }\n";
  }
  std::string text;
  for (int stream = 0; stream < summary.streams; ++stream) {
    text +=
        fmt::format("  subgraph cluster_stream_{0} {{\n    label=\"stream {0}\";\n{1}  }}\n", stream, streams[stream]);
  }
  return text;
}

}  // namespace

std::string draw_plan(const Model& model, const PlanSummary& summary) {
  Drawn drawn(model.nodes.size());
  std::string text = "digraph plan {\n  node [shape=box, style=rounded];\n" + draw_streams(model, summary, drawn);
  std::map<std::string, std::string> producers;
  int terminals = 0;
  const auto draw_terminal = [&](const std::string& name) {
    text += fmt::format("  tensor_{} [{}, shape=ellipse];\n", terminals, label(name));
    return fmt::format("tensor_{}", terminals++);
  };
  for (const auto& input : model.inputs) producers[input.first] = draw_terminal(input.first);
  for (int index = 0; index < count_of(model.nodes); ++index) {
    const Node& node = model.nodes[index];
    std::vector<std::string>& copies = drawn[index];
    if (copies.empty())
      text += fmt::format("  {} [{}, style=dashed];\n", copies.emplace_back(fmt::format("node_{}", index)),
                          label(node.title));
    for (std::size_t copy = 1; copy < copies.size(); ++copy)
      text += fmt::format("  {} -> {} [style=dashed];\n", copies[copy - 1], copies[copy]);
    for (const Operand& operand : node.inputs) {
      const auto* name = std::get_if<std::string>(&operand);
      if (name != nullptr)
        text += fmt::format("  {} -> {} [{}];\n", producers[*name], copies.front(),
                            label(model.inputs.contains(*name) ? "" : *name));
    }
    for (const auto& name : node.outputs) {
      if (name) producers[*name] = copies.back();
    }
  }
  for (const auto& output : model.outputs) {
    const std::string terminal = draw_terminal(output.first);
    text += fmt::format("  {} -> {};\n", producers[output.first], terminal);
  }
  return text + "}\n";
}

}  // namespace normrun::tool
