#include "graph/call_rounds.hpp"

#include "base/text.hpp"
#include "graph/numbers.hpp"

namespace normrun {
namespace {

/// The members of an optional object whose keys must be among `ports`. A null counts as left out.
std::vector<std::pair<std::string, Field>> ports_in(const std::optional<Field>& field, const TensorSpecs& ports,
                                                    const char* role) {
  if (!field) return {};
  auto members = field->members();
  for (const auto& member : members) {
    if (!ports.contains(member.first)) field->refuse("{}", unknown(role, member.first, keys_of(ports)));
  }
  std::erase_if(members, [](const auto& member) { return member.second.json().is_null(); });
  return members;
}

/// What begins the names of a call's own tensors. Node order and node names must not change the hash, so it comes from
/// an output of the call, which no other node produces.
std::string scope_of(const GraphCall& call, const CalledGraph& called) {
  if (!call.outputs.empty()) return call.outputs.begin()->second;
  const auto& outputs = called.model.outputs;
  const auto update =
      std::ranges::find_if(outputs, [](const auto& output) { return output.second.updates.has_value(); });
  return call.prefix + (update != outputs.end() ? update : outputs.begin())->first;
}

/// Writes one round of a call into the caller.
class Round {
 public:
  Round(Json& caller, const GraphCall& call, const CalledGraph& called, std::int64_t index)
      : caller_(caller),
        call_(call),
        called_(called),
        is_last_(index + 1 == call.repeat),
        prefix_(replace_all(call.prefix, "{i}", std::to_string(index))),
        scope_(scope_of(call, called) + "/"),
        origin_(call.label + ", ") {
    if (call.repeat > 1) {
      // Nodes are sorted by their tensors' names, and leading zeros keep the rounds in order.
      scope_ += fmt::format("{:0{}}/", index, std::to_string(call.repeat - 1).size());
      origin_ += fmt::format("round {}, ", index);
    }
    origin_ += called.label + ", ";
  }

  /// `given` has the caller's tensor or number for each input that is bound or carried.
  void write(const std::map<std::string, Json>& given) {
    for (const std::string& name : keys_of(called_.model.inputs))
      given.contains(name) ? pass(name, given.at(name)) : add_input(name);
    for (const std::string& name : keys_of(called_.model.intermediates))
      caller_["intermediates"][name_of(name)] = declaration("intermediates", name);
    for (const auto& [name, spec] : called_.model.outputs)
      spec.updates && !given.contains(*spec.updates) ? add_update(name, *spec.updates) : add_result(name);
    for (const Json& node : called_.document["nodes"]) add_node(node);
  }

  /// The caller's name for a tensor of the called graph.
  std::string name_of(const std::string& name) const { return names_.contains(name) ? names_.at(name) : scope_ + name; }

 private:
  Json spec_of(const char* section, const std::string& name) const {
    Json spec = called_.document[section][name];
    const Json within = spec["origin"];
    spec["origin"] = origin_ + (within.is_string() ? "node " + within.get<std::string>()
                                                   : fmt::format("{}, {}", quote(section), quote(name)));
    spec.erase("uid");
    return spec;
  }

  /// The part of a spec that holds for a tensor without a buffer of its own.
  Json declaration(const char* section, const std::string& name) const {
    Json spec = spec_of(section, name);
    for (const char* key : {"strides", "host", "value", "init", "updates"}) spec.erase(key);
    return spec;
  }

  void add_copy(const Json& from, const std::string& to, const Json& origin) {
    caller_["nodes"].push_back(
        {{"op", "identity"}, {"inputs", Json::array({from})}, {"outputs", {to}}, {"origin", origin}});
  }

  /// The called graph's declaration checks the operand's shape, and rounds it to the dtype.
  void pass(const std::string& name, const Json& operand) {
    const Json& spec = caller_["intermediates"][name_of(name)] = declaration("inputs", name);
    add_copy(operand, name_of(name), spec["origin"]);
    if (!operand.is_string() && !spec["shape"].empty())
      caller_["nodes"].back().update({{"op", "expand"}, {"shape", spec["shape"]}});
  }

  void add_input(const std::string& name) {
    const std::string outer = called_.model.inputs.at(name).value ? name_of(name) : prefix_ + name;
    if (caller_["inputs"].contains(outer)) return pass(name, outer);
    caller_["inputs"][names_[name] = outer] = spec_of("inputs", name);
  }

  void add_update(const std::string& name, const std::string& input) {
    const std::string& outer = names_[name] = prefix_ + name;
    if (caller_["outputs"].contains(outer)) {
      refuse(call_.place, "the graph already has the output {}; give each call and round its own prefix, with {{i}}",
             quote(outer));
    }
    Json& spec = caller_["outputs"][outer] = spec_of("outputs", name);
    spec["updates"] = prefix_ + input;
    if (is_last_ && call_.outputs.contains(name) && call_.outputs.at(name) != outer)
      add_copy(outer, call_.outputs.at(name), spec["origin"]);
  }

  void add_result(const std::string& name) {
    const Json spec = declaration("outputs", name);
    if (is_last_ && call_.outputs.contains(name)) {
      // A tensor has one declaration, so a second one needs a copy.
      const std::string& outer = call_.outputs.at(name);
      if (caller_["outputs"].contains(outer) || caller_["intermediates"].contains(outer)) {
        add_copy(name_of(name), outer, spec["origin"]);
      } else {
        names_[name] = outer;
      }
    }
    caller_["intermediates"][name_of(name)] = spec;
  }

  void rename(Json& port) const {
    if (port.is_string()) port = name_of(port);
    if (!port.is_array()) return;
    for (Json& part : port) rename(part);
  }

  void add_node(Json node) {
    for (const char* side : {"inputs", "outputs"}) {
      if (!node.contains(side)) continue;
      for (Json& port : node[side]) rename(port);
    }
    node["origin"] = origin_ + "node " + node["origin"].get<std::string>();
    if (called_.model.compute_dtype && node["compute_dtype"].is_null())
      node["compute_dtype"] = called_.document["compute_dtype"];
    caller_["nodes"].push_back(std::move(node));
  }

  Json& caller_;
  const GraphCall& call_;
  const CalledGraph& called_;
  bool is_last_;
  std::string prefix_;
  std::string scope_;
  std::string origin_;
  /// The tensors whose names lie outside `scope_`.
  std::map<std::string, std::string> names_;
};

}  // namespace

GraphCall read_call(const Field& node, const std::string& label, const CalledGraph& called) {
  node.allow_only({"op", "graph", "inputs", "outputs", "repeat", "prefix", "carry", "name", "doc"});
  const Model& model = called.model;
  GraphCall call{node.place(), label};
  if (const auto repeat = node.find("repeat")) call.repeat = repeat->integer_from(1);
  if (const auto prefix = node.find("prefix")) call.prefix = prefix->text();
  for (const auto& [name, operand] : ports_in(node.find("inputs"), model.inputs, "input")) {
    if (!operand.json().is_string()) read_number(operand);
    call.inputs[name] = operand.json();
  }
  for (const auto& [name, tensor] : ports_in(node.find("outputs"), model.outputs, "output"))
    call.outputs[name] = tensor.text();
  for (const auto& [name, output] : ports_in(node.find("carry"), model.inputs, "input")) {
    if (!model.outputs.contains(output.text()))
      output.refuse("{}", unknown("output", output.text(), keys_of(model.outputs)));
    call.carry[name] = output.text();
  }
  return call;
}

std::int64_t bytes_of_round(const GraphCall& call, const CalledGraph& called) {
  std::int64_t names = count_of(called.model.inputs) + count_of(called.model.outputs);
  for (const Node& node : called.model.nodes) names += count_of(node.inputs) + count_of(node.outputs);
  const std::string longest_start = scope_of(call, called) + call.prefix + call.label + called.label;
  return std::ssize(to_text(called.document)) + names * std::ssize(longest_start);
}

void add_rounds(Json& caller, const GraphCall& call, const CalledGraph& called) {
  std::map<std::string, Json> given = call.inputs;
  for (std::int64_t index = 0; index < call.repeat; ++index) {
    Round round(caller, call, called, index);
    round.write(given);
    for (const auto& [input, output] : call.carry) given[input] = round.name_of(output);
  }
}

}  // namespace normrun
