// Adds a node to a graph, and defines the op methods that are not generated into graph_ops.cpp.
#include "api/graph_state.hpp"
#include "api/internals.hpp"
#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "graph/numbers.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

Json with_axes(const std::vector<int>& axes) { return axes.empty() ? Json::object() : Json{{"axes", axes}}; }
Json with(Approximation approximate) { return {{"approximate", approximate == Approximation::tanh ? "tanh" : "none"}}; }

Normalized normalized(const std::vector<Tensor>& results) { return {results[0], results[1], results[2]}; }
Gradients gradients(const std::vector<Tensor>& results) { return {results[0], results[1], results[2]}; }

}  // namespace

Json Graph::State::operand(const Port& port) const {
  if (const auto* tensor = std::get_if<Tensor>(&port.value)) return name_of(*tensor);
  if (const auto* number = std::get_if<double>(&port.value)) return number_to_json(*number);
  if (const auto* integer = std::get_if<std::int64_t>(&port.value)) return *integer;
  return nullptr;
}

std::vector<Tensor> Graph::State::add_node(const std::string& op, const std::vector<Port>& inputs, Json node) {
  const Signature& signature = **std::ranges::find(all_ops(), op, &Signature::name);
  node["op"] = op;
  const bool takes_list = signature.takes_list();
  Json& ports = node["inputs"] = takes_list ? Json::array() : Json::object();
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (const Json value = operand(inputs[index]); !value.is_null())
      (takes_list ? ports[index] : ports[signature.inputs[index].name]) = value;
  }
  Json& nodes = edit()["nodes"];
  auto results = map_to_vector(signature.outputs, [&](const std::string& port) {
    constexpr std::string_view next = "next_";
    if (port.starts_with(next) && !node["inputs"].contains(port.substr(next.size()))) return Tensor{};
    const std::string name = fmt::format("{}_{}.{}", op, nodes.size(), port);
    node["outputs"][port] = name;
    return handle(name);
  });
  nodes.push_back(std::move(node));
  return results;
}

std::map<std::string, Tensor> Graph::call(const Graph& graph, const std::map<std::string, Port>& inputs,
                                          const CallOptions& options) {
  const auto called = Internals::model_of(graph);
  const std::string name = fmt::format("call_{}", state_->document["nodes"].size());
  Json node = {{"op", "call"}, {"graph", name}, {"inputs", Json::object()}, {"outputs", Json::object()}};
  if (options.repeat != 1) node["repeat"] = options.repeat;
  if (!options.prefix.empty()) node["prefix"] = options.prefix;
  if (!options.carry.empty()) node["carry"] = options.carry;
  for (const auto& [port, value] : inputs) node["inputs"][port] = state_->operand(value);
  std::map<std::string, Tensor> results;
  for (const auto& [port, spec] : called->outputs) {
    if (spec.updates && !inputs.contains(*spec.updates)) continue;
    results[port] = state_->handle(node["outputs"][port] = fmt::format("{}.{}", name, port));
  }
  Json document = graph.state_->document;
  state_->edit()["graphs"][name] = std::move(document);
  state_->document["nodes"].push_back(std::move(node));
  return results;
}

Tensor Graph::apply(const char* op, const std::vector<Port>& inputs) { return state_->add_node(op, inputs)[0]; }

Normalized Graph::layernorm(Tensor x, Port scale, Port bias, const RowNormOptions& options) {
  return normalized(state_->add_node("layernorm", {x, scale, bias, options.epsilon}, with_axes(options.axes)));
}

Gradients Graph::layernorm_backward(Tensor dy, Tensor x, Port scale, Port mean, Port inv_variance,
                                    const RowBackwardOptions& options) {
  return gradients(state_->add_node("layernorm_backward",
                                    {dy, x, scale, mean, inv_variance, options.epsilon, options.bias},
                                    with_axes(options.axes)));
}

RmsNormalized Graph::rmsnorm(Tensor x, Port scale, Port bias, const RowNormOptions& options) {
  const auto results = state_->add_node("rmsnorm", {x, scale, bias, options.epsilon}, with_axes(options.axes));
  return {results[0], results[1]};
}

Gradients Graph::rmsnorm_backward(Tensor dy, Tensor x, Port scale, Port inv_variance,
                                  const RowBackwardOptions& options) {
  return gradients(state_->add_node("rmsnorm_backward", {dy, x, scale, inv_variance, options.epsilon, options.bias},
                                    with_axes(options.axes)));
}

BatchNormalized Graph::batchnorm(Tensor x, Port scale, Port bias, const BatchNormOptions& options) {
  const auto results = state_->add_node(
      "batchnorm", {x, scale, bias, options.epsilon, options.running_mean, options.running_variance, options.momentum},
      {{"unbiased", options.unbiased}, {"sync", options.sync}});
  return {results[0], results[1], results[2], results[3], results[4]};
}

Tensor Graph::batchnorm_inference(Tensor x, Port scale, Port bias, Tensor mean, const VarianceOptions& options) {
  return apply("batchnorm_inference", {x, scale, bias, mean, options.variance, options.inv_variance, options.epsilon});
}

Gradients Graph::batchnorm_backward(Tensor dy, Tensor x, Port scale, Port mean, Port inv_variance,
                                    const BatchBackwardOptions& options) {
  return gradients(state_->add_node("batchnorm_backward",
                                    {dy, x, scale, mean, inv_variance, options.epsilon, options.variance},
                                    {{"frozen", options.frozen}, {"sync", options.sync}}));
}

Finalized Graph::bn_finalize(Tensor sum, Tensor sq_sum, Port count, Port scale, Port bias,
                             const BatchNormOptions& options) {
  if (options.sync) refuse("bn_finalize", "it has no sync; pass its sums and count through all_reduce");
  const auto results = state_->add_node("bn_finalize",
                                        {sum, sq_sum, scale, bias, options.epsilon, count, options.running_mean,
                                         options.running_variance, options.momentum},
                                        {{"unbiased", options.unbiased}});
  return {results[0], results[1], results[2], results[3], results[4], results[5]};
}

Normalized Graph::instancenorm(Tensor x, Port scale, Port bias, const NormOptions& options) {
  return normalized(state_->add_node("instancenorm", {x, scale, bias, options.epsilon}));
}

Gradients Graph::instancenorm_backward(Tensor dy, Tensor x, Port scale, Port mean, Port inv_variance,
                                       const NormOptions& options) {
  return gradients(state_->add_node("instancenorm_backward", {dy, x, scale, mean, inv_variance, options.epsilon}));
}

Normalized Graph::groupnorm(Tensor x, std::int64_t groups, Port scale, Port bias, const NormOptions& options) {
  return normalized(state_->add_node("groupnorm", {x, scale, bias, options.epsilon}, {{"groups", groups}}));
}

Gradients Graph::groupnorm_backward(Tensor dy, Tensor x, std::int64_t groups, Port scale, Port mean, Port inv_variance,
                                    const NormOptions& options) {
  return gradients(state_->add_node("groupnorm_backward", {dy, x, scale, mean, inv_variance, options.epsilon},
                                    {{"groups", groups}}));
}

Tensor Graph::leaky_relu(Tensor x, double negative_slope) {
  return state_->add_node("leaky_relu", {x}, {{"negative_slope", negative_slope}})[0];
}

Tensor Graph::leaky_relu_backward(Tensor dy, Tensor x, double negative_slope) {
  return state_->add_node("leaky_relu_backward", {dy, x}, {{"negative_slope", negative_slope}})[0];
}

Tensor Graph::gelu(Tensor x, Approximation approximate) { return state_->add_node("gelu", {x}, with(approximate))[0]; }

Tensor Graph::gelu_backward(Tensor dy, Tensor x, Approximation approximate) {
  return state_->add_node("gelu_backward", {dy, x}, with(approximate))[0];
}

Tensor Graph::reduce(const char* op, Tensor x, const ReduceOptions& options) {
  Json attributes = with_axes(options.axes);
  attributes["keepdims"] = options.keepdims;
  return state_->add_node(op, {x}, attributes)[0];
}

}  // namespace normrun
