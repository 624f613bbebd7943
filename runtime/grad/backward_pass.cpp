#include "grad/backward_pass.hpp"

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "grad/rules.hpp"
#include "graph/numbers.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

template <class Spec>
std::optional<std::size_t> find_named(const std::vector<Spec>& specs, const std::string& name) {
  const auto found = std::ranges::find(specs, name, &Spec::name);
  return found != specs.end() ? std::optional<std::size_t>(found - specs.begin()) : std::nullopt;
}

constexpr std::string_view inference_suffix = "_inference";

}  // namespace

BackwardPass::BackwardPass(const Model& model, const Program& program, NodeWriter& writer, ForwardValues& forward,
                           const std::vector<ValueId>& inputs)
    : model_(model), program_(program), writer_(writer), forward_(forward), is_active_(program.instructions.size()) {
  for (const NamedValue& tensor : program.tensors) values_.emplace(tensor.name, tensor.value);
  for (const ValueId input : inputs) is_active_[input] = true;
  for (ValueId value = 0; value < count_of(is_active_); ++value) {
    const Instruction& instruction = program[value];
    for (int side = 0; side < count_of(instruction.operands); ++side) {
      if (passes_gradient(instruction, side)) is_active_[value] = true;
    }
  }
}

bool BackwardPass::passes_gradient(const Instruction& instruction, int side) const {
  return is_active_[instruction.operands[side]] && is_differentiable(instruction, side);
}

void BackwardPass::add_gradient(ValueId value, const Json& gradient) {
  if (is_active_[value]) gradients_[value].push_back(gradient);
}

Json BackwardPass::take_gradient(ValueId value) {
  Json total;
  writer_.set_stem("d_" + forward_.word_for(value));
  for (const Json& share : gradients_[value]) total = total.is_null() ? share : writer_.apply("add", {total, share});
  gradients_.erase(value);
  return total;
}

void BackwardPass::run() {
  ValueId value = count_of(program_.instructions) - 1;
  for (int index = count_of(model_.nodes) - 1; index >= 0; --index) {
    const Node& node = model_.nodes[index];
    if (const Signature* backward = backward_op(node)) write_backward_op(node, *backward);
    for (; value >= 0 && program_[value].node == index; --value) {
      if (gradients_.contains(value)) write_primitive(node, value);
    }
  }
  writer_.set_common_keys(Json::object());
}

std::optional<ValueId> BackwardPass::active_input(const Node& node, std::size_t port) const {
  const auto* name = std::get_if<std::string>(&node.inputs[port]);
  return name != nullptr && is_active_[value_of(*name)] ? std::optional(value_of(*name)) : std::nullopt;
}

const Signature* BackwardPass::backward_op(const Node& node) const {
  const std::string& name = node.op->name;
  const auto found =
      std::ranges::find(all_ops(), name.substr(0, name.find(inference_suffix)) + "_backward", &Signature::name);
  if (found == all_ops().end()) return nullptr;
  for (std::size_t port = 0; port < node.outputs.size(); ++port) {
    const bool has_gradient = node.outputs[port] && gradients_.contains(value_of(*node.outputs[port]));
    if (has_gradient != (port == 0)) return nullptr;
  }
  for (std::size_t port = 0; port < node.inputs.size(); ++port) {
    if (active_input(node, port) && !contains((*found)->outputs, "d" + node.op->inputs[port].name)) return nullptr;
  }
  return *found;
}

/// Has the forward node name its statistics. Where it may not, or rounds them, the backward measures them again.
Json BackwardPass::saved_statistics(const Node& node) {
  const auto phase = find_named(node.op->attributes, "phase");
  if (phase && node.attributes[*phase] == AttributeValue(std::string("inference"))) return Json::object();
  Json outputs = Json::object();
  Json statistics = Json::object();
  for (std::size_t port = 0; port < node.outputs.size(); ++port) {
    const std::string& role = node.op->outputs[port];
    const std::optional<std::string>& name = node.outputs[port];
    if (name) outputs[role] = *name;
    if (role != "mean" && role != "inv_variance") continue;
    if (name && program_[value_of(*name)].primitive == Primitive::cast) {
      const Instruction& rounding = program_[value_of(*name)];
      if (rounding.dtype != DType::float64 && rounding.dtype != program_[rounding.operands[0]].dtype)
        return Json::object();
    }
    statistics[role] = outputs[role] = name ? *name : writer_.fresh_name(*node.outputs[0] + "." + role);
  }
  if (!statistics.empty()) writer_.document()["nodes"][node.position]["outputs"] = outputs;
  return statistics;
}

void BackwardPass::write_backward_op(const Node& node, const Signature& backward) {
  const Json original = writer_.document()["nodes"][node.position];
  const ValueId y = value_of(*node.outputs[0]);
  const auto* x = std::get_if<std::string>(&node.inputs.front());
  const Shape shape = x != nullptr ? program_[value_of(*x)].shape : program_[y].shape;
  writer_.set_common_keys(original.contains("compute_dtype") ? Json{{"compute_dtype", original["compute_dtype"]}}
                                                             : Json::object());

  Json written = {{"op", backward.name}, {"inputs", saved_statistics(node)}};
  const bool needs_epsilon = written["inputs"].empty();
  written["inputs"]["dy"] = forward_.reshaped(take_gradient(y), program_[y].shape, shape);
  for (const AttributeSpec& attribute : backward.attributes) {
    if (original.contains(attribute.name)) written[attribute.name] = original[attribute.name];
  }
  if (node.op->name.ends_with(inference_suffix)) written["frozen"] = true;

  std::map<std::string, ValueId> wanted;
  for (std::size_t port = 0; port < node.inputs.size(); ++port) {
    const std::string& role = node.op->inputs[port].name;
    if (find_named(backward.inputs, role) && (role != "epsilon" || needs_epsilon)) {
      if (const auto* name = std::get_if<std::string>(&node.inputs[port])) written["inputs"][role] = *name;
      if (const auto* number = std::get_if<Number>(&node.inputs[port]))
        written["inputs"][role] = number_to_json(*number);
    }
    if (const auto value = active_input(node, port)) {
      written["outputs"]["d" + role] = writer_.fresh_name("d_" + forward_.word_for(wanted[role] = *value));
    }
  }
  writer_.add_node(written);

  for (const auto& [role, value] : wanted) {
    // An op with no port for the bias gives its gradient the shape of the scale.
    Shape given = program_[value].shape;
    if (const Json scale = written["inputs"].value("scale", Json()); !written["inputs"].contains(role)) {
      given = scale.is_string() ? program_[value_of(scale)].shape : Shape{element_count(given)};
    }
    add_gradient(value, forward_.reshaped(written["outputs"]["d" + role], given, program_[value].shape));
  }
}

void BackwardPass::write_primitive(const Node& node, ValueId value) {
  const Instruction& instruction = program_[value];
  if (node.op->name == "quantize")
    refuse(model_.place_of(node), "quantize has no gradient; differentiate the tensor that it reads");
  if (const auto sync = find_named(node.op->attributes, "sync"); sync && std::get<bool>(node.attributes[*sync])) {
    refuse(model_.place_of(node), "with sync, only the gradients of batchnorm's y by x, scale and bias can be derived");
  }
  const bool is_precise =
      instruction.dtype == DType::float64 && writer_.document().value("compute_dtype", "") == "float32";
  writer_.set_common_keys(is_precise ? Json{{"compute_dtype", "float64"}} : Json::object());
  const Derivation derivation{program_, forward_, writer_, value, take_gradient(value), is_active_};
  for (int side = 0; side < count_of(instruction.operands); ++side) {
    const ValueId operand = instruction.operands[side];
    if (!passes_gradient(instruction, side)) continue;
    writer_.set_stem("d_" + forward_.word_for(operand));
    add_gradient(operand, operand_gradient(derivation, side));
  }
}

}  // namespace normrun
