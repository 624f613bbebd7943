#include "graph/calls.hpp"

#include "base/size.hpp"
#include "base/text.hpp"
#include "graph/call_rounds.hpp"
#include "graph/defines.hpp"
#include "graph/node_reader.hpp"

namespace normrun {
namespace {

bool is_call(const Json& node) {
  const auto op = node.find("op");
  return op != node.end() && op->is_string() && lowercase(op->get_ref<const std::string&>()) == "call";
}

/// Makes sure that the section is an object, so that entries can be added to it.
Json& section_of(Json& document, const char* key, const std::string& place) {
  if (const auto section = Field(document, place).find(key)) {
    if (!section->json().is_object()) section->expected("an object");
    return document[key];
  }
  return document[key] = Json::object();
}

/// Expands one graph of a document, after the graphs that it calls.
class Expander {
 public:
  Expander(Json document, std::string place, const Defines& inherited, const Signatures& ops)
      : document_(std::move(document)),
        place_(std::move(place)),
        defines_(apply_defines(document_, place_, inherited)),
        ops_(ops) {}

  Json expand() && {
    for (const char* key : {"symbols", "graphs", "inputs", "intermediates", "outputs"})
      section_of(document_, key, place_);
    // Called graphs inherit the symbols, and must not be blamed for them.
    for (const auto& symbol : Field(document_, place_).at("symbols").members()) symbol.second.integer_from(0);
    const Json nodes = Field(document_, place_).at("nodes").json();
    document_["nodes"] = Json::array();
    int position = 0;
    for (const Field& node : Field(nodes, place_ + R"(, "nodes")").elements()) {
      const std::string label = label_of(node, position++);
      if (is_call(node.json())) {
        add_call(Field(node.json(), fmt::format("{}, node {} (call)", place_, label)), label + " (call)");
      } else {
        document_["nodes"].emplace_back(node.json())["origin"] = label;
      }
    }
    document_.erase("graphs");
    return std::move(document_);
  }

 private:
  void add_call(const Field& node, const std::string& label) {
    const CalledGraph& called = called_graph(node);
    const GraphCall call = read_call(node, label, called);
    const std::int64_t nodes = saturating_product(call.repeat, count_of(called.model.nodes) + count_of(call.inputs));
    if (nodes > static_cast<std::int64_t>(most_nodes) - count_of(document_["nodes"]))
      node.refuse("a repeat of {} takes the graph over the limit of 100,000 nodes", call.repeat);
    if ((bytes_ += call.repeat * bytes_of_round(call, called)) > largest_graph_bytes)
      node.refuse("a repeat of {} takes the graph over the limit of {} MiB", call.repeat, largest_graph_bytes >> 20);
    for (const auto& [name, size] : called.model.symbols) document_["symbols"].emplace(name, size);
    add_rounds(document_, call, called);
  }

  const CalledGraph& called_graph(const Field& node) {
    const std::string& name = node.at("graph").text();
    if (called_.contains(name)) return called_.at(name);
    const Field graphs = Field(document_, place_).at("graphs");
    if (!graphs.find(name)) node.at("graph").refuse("{}", unknown("graph", name, keys_of(graphs.members())));
    const auto file = graphs.at(name).find("origin");
    const std::string label = file ? printable(file->text()) : "graph " + quote(name);
    const std::string place = node.place() + ", " + label;

    Json document = graphs.at(name).json();
    document.erase("origin");
    document.emplace("version", graph_version);
    section_of(document, "symbols", place).update(document_["symbols"]);
    document = Expander(std::move(document), place, defines_, ops_).expand();
    Model model = read_model(document, place, ops_);
    return called_.emplace(name, CalledGraph{label, std::move(document), std::move(model)}).first->second;
  }

  Json document_;
  std::string place_;
  Defines defines_;
  const Signatures& ops_;
  std::map<std::string, CalledGraph> called_;
  std::int64_t bytes_ = 0;
};

}  // namespace

bool needs_expansion(const Json& document) {
  const auto nodes = document.find("nodes");
  return document.contains("graphs") || document.contains("defines") ||
         (nodes != document.end() && nodes->is_array() && std::any_of(nodes->begin(), nodes->end(), is_call));
}

Json expand_calls(const Json& document, const std::string& source, const Signatures& ops) {
  std::set<std::string> used;
  Json expanded = Expander(document, source, {.used = &used}, ops).expand();
  // A misspelt define would leave a called graph at its default, with no sign of it.
  if (const auto defines = Field(document, source).find("defines")) {
    for (const auto& [name, value] : defines->members()) {
      if (!used.contains(name))
        value.refuse("no graph uses this define{}", suggestion(name, {used.begin(), used.end()}));
    }
  }
  return expanded;
}

}  // namespace normrun
