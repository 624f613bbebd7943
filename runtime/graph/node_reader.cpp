#include "graph/node_reader.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "graph/numbers.hpp"
#include "graph/tensor_reader.hpp"

namespace normrun {
namespace {

const Signature& find_op(const Field& field, const Signatures& ops) {
  const std::string name = lowercase(field.text());
  for (const Signature* op : ops) {
    if (op->name == name || (op->alias == name && !name.empty())) return *op;
  }
  std::vector<std::string> names = map_to_vector(ops, [](const Signature* op) { return op->name; });
  names.emplace_back("call");
  field.refuse("{}", unknown("op", field.text(), names));
}

/// One entry for each of `ports`, from an object keyed by port or an array in port order.
std::vector<std::optional<Field>> read_ports(const Field& field, const std::vector<std::string>& ports) {
  if (field.json().is_object()) {
    field.allow_only(ports, "port");
    return map_to_vector(ports, [&](const std::string& port) { return field.find(port); });
  }
  if (!field.json().is_array()) field.expected("an object keyed by port or an array in port order");
  if (field.json().size() > ports.size()) {
    field.refuse("{} entries are too many for the ports {}", field.json().size(), join(ports));
  }
  std::vector<std::optional<Field>> result;
  for (const Field& entry : field.elements())
    result.push_back(entry.json().is_null() ? std::nullopt : std::optional(entry));
  result.resize(ports.size());
  return result;
}

/// Other libraries take (x, scale, epsilon), and here the third port is the bias.
void warn_of_epsilon_as_bias(const std::vector<std::string>& ports, const std::vector<std::optional<Field>>& given) {
  constexpr double largest_epsilon = 1e-3;
  const auto on_port = [&](const char* port) {
    return contains(ports, port) ? given[std::ranges::find(ports, port) - ports.begin()] : std::nullopt;
  };
  const std::optional<Field> bias = on_port("bias");
  if (!bias || !bias->json().is_number() || on_port("epsilon")) return;
  if (bias->number() > 0 && bias->number() <= largest_epsilon) {
    log(LogLevel::warning, fmt::format(R"({}: {} is taken as the bias; an epsilon goes on the port "epsilon")",
                                       bias->place(), bias->number()));
  }
}

std::vector<Operand> read_list(const Field& field, const std::string& port) {
  if (field.json().is_object()) field.allow_only({port}, "port");
  const Field list = field.json().is_object() ? field.at(port) : field;
  if (!list.json().is_array() || list.json().empty()) list.expected("an array of one or more tensors");
  return map_to_vector(list.elements(), [](const Field& name) -> Operand { return name.text(); });
}

std::vector<Operand> read_inputs(const Field& field, const Signature& op) {
  if (op.takes_list()) return read_list(field, op.inputs[0].name);
  const auto ports = map_to_vector(op.inputs, [](const PortSpec& port) { return port.name; });
  const auto given = read_ports(field, ports);
  std::vector<Operand> inputs(given.size());
  for (std::size_t index = 0; index < given.size(); ++index) {
    const PortSpec& port = op.inputs[index];
    if (!given[index]) {
      if (port.required) field.refuse("the port {} is required", quote(port.name));
      if (port.fallback) inputs[index] = *port.fallback;
    } else if (given[index]->json().is_string()) {
      inputs[index] = given[index]->text();
    } else if (given[index]->json().is_number() || given[index]->json().is_object()) {
      inputs[index] = read_number(*given[index]);
    } else {
      given[index]->expected("a tensor's name or a number");
    }
  }
  warn_of_epsilon_as_bias(ports, given);
  return inputs;
}

AttributeValue read_attribute(const Field& field, const AttributeSpec& spec, const Model& model) {
  switch (spec.type) {
    case AttributeType::flag: return field.boolean();
    case AttributeType::integer: return field.integer();
    case AttributeType::bound:
      return std::visit([](const auto& bound) -> AttributeValue { return bound; }, read_dim(field, model, INT64_MIN));
    case AttributeType::count: return field.integer_from(1);
    case AttributeType::number: return field.number();
    case AttributeType::any_number: return read_number(field).real();
    case AttributeType::shape: return read_shape(field, model, -1);
    case AttributeType::axes:
      return map_to_vector(field.elements(), [](const Field& axis) -> Dim { return axis.integer(); });
    case AttributeType::dtype:
    case AttributeType::choice: break;
  }
  const std::optional<DType> dtype = spec.type == AttributeType::dtype ? find_dtype(field.text()) : std::nullopt;
  std::string choice = dtype ? name_of(*dtype) : lowercase(field.text());
  if (!contains(spec.choices, choice)) field.refuse("{}", unknown(spec.name, field.text(), spec.choices));
  return choice;
}

void check_keys(const Field& field, const Signature& op) {
  const std::vector<std::string> common{"op", "inputs", "outputs", "compute_dtype", "name", "doc", "origin"};
  const auto attributes = map_to_vector(op.attributes, [](const AttributeSpec& spec) { return spec.name; });
  for (const auto& entry : field.json().items()) {
    const std::string& key = entry.key();
    if (contains(common, key) || contains(attributes, key)) continue;
    const bool is_port = std::ranges::any_of(op.inputs, [&](const PortSpec& port) { return port.name == key; });
    if (is_port) field.refuse(R"({} is a port, not an attribute: move it into "inputs")", quote(key));
    if (suggestion(key, attributes).empty() && !suggestion(key, common).empty())
      field.refuse("{}", unknown("key", key, common));
    field.refuse("{}", unknown("attribute", key, attributes));
  }
}

}  // namespace

std::string label_of(const Field& node, int position) {
  if (const auto origin = node.find("origin")) return printable(origin->text());
  const auto name = node.find("name");
  return name ? quote(name->text()) : fmt::format("#{}", position);
}

Node read_node(const Field& field, int position, const Model& model, const Signatures& ops) {
  Node node;
  node.position = position;
  node.title = label_of(field, position);
  node.op = &find_op(Field(field.json(), model.place_of(node)).at("op"), ops);
  node.title += " (" + node.op->name + ")";

  const Field named(field.json(), model.place_of(node));
  check_keys(named, *node.op);
  node.compute_dtype = read_compute_dtype(named);
  if (!node.op->inputs.empty() || named.find("inputs")) node.inputs = read_inputs(named.at("inputs"), *node.op);
  for (const auto& output : read_ports(named.at("outputs"), node.op->outputs)) {
    node.outputs.push_back(output ? std::optional(output->text()) : std::nullopt);
  }
  for (const AttributeSpec& spec : node.op->attributes) {
    const auto value = spec.required ? named.at(spec.name) : named.find(spec.name);
    node.attributes.push_back(value ? read_attribute(*value, spec, model) : spec.fallback);
  }
  return node;
}

}  // namespace normrun
