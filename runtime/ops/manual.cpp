#include "ops/manual.hpp"

#include "base/dtype.hpp"
#include "base/size.hpp"
#include "base/text.hpp"
#include "graph/tensor_reader.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

Json fallback_of(const AttributeSpec& attribute) {
  if (const auto* flag = std::get_if<bool>(&attribute.fallback)) return *flag;
  if (const auto* count = std::get_if<std::int64_t>(&attribute.fallback)) return *count;
  if (const auto* number = std::get_if<double>(&attribute.fallback)) return *number;
  if (const auto* text = std::get_if<std::string>(&attribute.fallback)) return *text;
  return nullptr;
}

std::string describe_port(const PortSpec& port) {
  if (port.is_list) return port.name + " (an array)";
  return port.name + (port.fallback ? fmt::format("={}", *port.fallback) : port.required ? "" : "?");
}

std::string describe_attribute(const AttributeSpec& attribute) {
  const Json fallback = fallback_of(attribute);
  const std::string choices = attribute.choices.empty() ? "" : " (" + join(attribute.choices, " or ") + ")";
  return attribute.name + (!fallback.is_null() ? "=" + to_text(fallback) : attribute.required ? "" : "?") + choices;
}

Json reference_to(const char* definition) { return {{"$ref", std::string("#/$defs/") + definition}}; }
Json of_type(const char* type) { return {{"type", type}}; }
Json list_of(const Json& item) { return {{"type", "array"}, {"items", item}}; }
Json map_of(const Json& value) { return {{"type", "object"}, {"additionalProperties", value}}; }

Json object_of(const Json& properties, const std::vector<std::string>& required = {}) {
  return {{"type", "object"}, {"properties", properties}, {"required", required}, {"additionalProperties", false}};
}

Json attribute_schema(const AttributeSpec& attribute) {
  switch (attribute.type) {
    case AttributeType::flag: return of_type("boolean");
    case AttributeType::integer: return of_type("integer");
    case AttributeType::bound: return {{"type", Json::array({"integer", "string"})}};
    case AttributeType::count: return {{"type", "integer"}, {"minimum", 1}};
    case AttributeType::number: return of_type("number");
    case AttributeType::any_number: return {{"type", Json::array({"number", "object"})}};
    case AttributeType::axes: return list_of(of_type("integer"));
    case AttributeType::shape: return reference_to("shape");
    case AttributeType::dtype:
    case AttributeType::choice: break;
  }
  return {{"enum", attribute.choices}};
}

Json ports_schema(const std::vector<std::string>& ports, const std::vector<std::string>& required, const Json& port) {
  Json properties = Json::object();
  for (const std::string& name : ports) properties[name] = port;
  return {
      {"anyOf", {object_of(properties, required), {{"type", "array"}, {"items", port}, {"maxItems", ports.size()}}}}};
}

Json node_schema(const Signature& op) {
  std::vector<std::string> required_ports;
  for (const PortSpec& port : op.inputs) {
    if (port.required) required_ports.push_back(port.name);
  }
  const auto ports = map_to_vector(op.inputs, [](const PortSpec& port) { return port.name; });
  Json properties = {{"op", true},
                     {"name", of_type("string")},
                     {"doc", true},
                     {"origin", of_type("string")},
                     {"compute_dtype", reference_to("compute_dtype")},
                     {"inputs", ports_schema(ports, required_ports, reference_to("operand"))},
                     {"outputs", ports_schema(op.outputs, {}, reference_to("result"))}};
  if (op.takes_list()) {
    const Json names = {{"type", "array"}, {"items", of_type("string")}, {"minItems", 1}};
    properties["inputs"] = {{"anyOf", {names, object_of({{ports[0], names}}, ports)}}};
  }
  std::vector<std::string> required{"outputs"};
  if (!op.inputs.empty()) required.insert(required.begin(), "inputs");
  for (const AttributeSpec& attribute : op.attributes) {
    properties[attribute.name] = attribute_schema(attribute);
    if (attribute.required) required.push_back(attribute.name);
  }
  Json schema = object_of(properties, required);
  schema["description"] = op.summary;
  return schema;
}

/// A place that takes `schema`, or a define as "{name}".
Json or_define(const Json& schema) { return {{"anyOf", {schema, {{"type", "string"}, {"pattern", R"(^\{.+\}$)"}}}}}; }

Json call_schema() {
  Json schema = object_of({{"op", true},
                           {"name", of_type("string")},
                           {"doc", true},
                           {"graph", of_type("string")},
                           {"repeat", or_define({{"type", "integer"}, {"minimum", 1}})},
                           {"prefix", of_type("string")},
                           {"carry", map_of(of_type("string"))},
                           {"inputs", map_of(reference_to("operand"))},
                           {"outputs", map_of(reference_to("result"))}},
                          {"graph"});
  schema["description"] = R"(The nodes of one of the "graphs", once or repeated.)";
  return schema;
}

Json any_node_schema() {
  std::vector<std::string> all_names{"call"};
  Json rules = Json::array({{{"if", {{"properties", {{"op", {{"enum", all_names}}}}}}}, {"then", call_schema()}}});
  for (const Signature* op : all_ops()) {
    std::vector<std::string> names{op->name};
    if (!op->alias.empty()) names.push_back(op->alias);
    append_all(all_names, names);
    rules.push_back({{"if", {{"properties", {{"op", {{"enum", names}}}}}}}, {"then", node_schema(*op)}});
  }
  return {{"type", "object"},
          {"required", Json::array({"op"})},
          {"properties", {{"op", {{"enum", all_names}}}}},
          {"allOf", rules}};
}

Json tensors_schema(TensorRole role, const std::vector<std::string>& required) {
  const Json pair = {{"type", "array"}, {"items", of_type("number")}, {"minItems", 2}, {"maxItems", 2}};
  const Json all = {{"shape", reference_to("shape")},
                    {"dtype", or_define({{"enum", dtype_names()}})},
                    {"layout", {{"enum", layout_names()}}},
                    {"doc", true},
                    {"origin", of_type("string")},
                    {"strides", list_of({{"type", {"integer", "string", "array", "object"}}, {"minimum", 0}})},
                    {"uid", of_type("integer")},
                    {"host", of_type("boolean")},
                    {"value", {{"type", {"number", "boolean", "array", "object"}}}},
                    {"updates", of_type("string")},
                    {"init", object_of({{"normal", pair},
                                        {"uniform", pair},
                                        {"sequence", pair},
                                        {"constant", {{"type", Json::array({"number", "boolean"})}}}})}};
  Json properties;
  for (const std::string& key : tensor_keys(role)) properties[key] = all.at(key);
  return map_of(object_of(properties, required));
}

const char* type_name(AttributeType type) {
  switch (type) {
    case AttributeType::flag: return "flag";
    case AttributeType::integer: return "integer";
    case AttributeType::count: return "count";
    case AttributeType::bound: return "bound";
    case AttributeType::dtype: return "dtype";
    case AttributeType::number: return "number";
    case AttributeType::any_number: return "any_number";
    case AttributeType::axes: return "axes";
    case AttributeType::shape: return "shape";
    case AttributeType::choice: break;
  }
  return "choice";
}

Json port_signature(const PortSpec& port) {
  return {
      {"name", port.name}, {"required", port.required}, {"takes_number", port.takes_number}, {"is_list", port.is_list}};
}

Json attribute_signature(const AttributeSpec& attribute) {
  return {{"name", attribute.name},
          {"type", type_name(attribute.type)},
          {"required", attribute.required},
          {"default", fallback_of(attribute)},
          {"choices", attribute.choices}};
}

}  // namespace

std::string op_signatures() {
  Json rows = Json::array();
  for (const Signature* op : all_ops()) {
    rows.push_back({{"name", op->name},
                    {"alias", op->alias},
                    {"summary", op->summary},
                    {"inputs", map_to_vector(op->inputs, port_signature)},
                    {"outputs", op->outputs},
                    {"attributes", map_to_vector(op->attributes, attribute_signature)}});
  }
  return to_text(rows) + "\n";
}

std::string op_reference() {
  std::string table = "| Op | Inputs | Outputs | Attributes | Computes |\n|---|---|---|---|---|\n";
  for (const Signature* op : all_ops()) {
    table += fmt::format("| `{}`{} | {} | {} | {} | {} |\n", op->name, op->alias.empty() ? "" : ", `" + op->alias + "`",
                         join(map_to_vector(op->inputs, describe_port)), join(op->outputs),
                         join(map_to_vector(op->attributes, describe_attribute)), op->summary);
  }
  return table;
}

std::string graph_schema() {
  Json schema = object_of({{"version", {{"const", graph_version}}},
                           {"$schema", true},
                           {"name", true},
                           {"doc", true},
                           {"compute_dtype", reference_to("compute_dtype")},
                           {"symbols", map_of({{"type", "integer"}, {"minimum", 0}})},
                           {"defines", map_of({{"type", Json::array({"number", "string"})}})},
                           {"graphs", map_of({{"type", Json::array({"object", "string"})}})},
                           {"inputs", tensors_schema(TensorRole::input, {"shape", "dtype"})},
                           {"intermediates", tensors_schema(TensorRole::intermediate, {})},
                           {"outputs", tensors_schema(TensorRole::output, {"dtype"})},
                           {"nodes", list_of(any_node_schema())}},
                          {"version", "nodes", "outputs"});
  schema["$schema"] = "https://json-schema.org/draft/2020-12/schema";
  schema["title"] = "normrun graph";
  schema["$defs"] = {
      {"shape",
       {{"type", "array"}, {"maxItems", highest_rank}, {"items", {{"type", Json::array({"integer", "string"})}}}}},
      {"operand",
       {{"anyOf",
         {{{"type", {"string", "number", "null"}}},
          object_of({{"number", {{"enum", {"inf", "-inf", "nan"}}}}}, {"number"})}}}},
      {"result", {{"type", Json::array({"string", "null"})}}},
      {"compute_dtype", {{"enum", Json::array({"float32", "float64"})}}}};
  return to_text(schema) + "\n";
}

}  // namespace normrun
