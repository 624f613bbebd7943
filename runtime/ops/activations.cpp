#include <numbers>

#include "ops/node_context.hpp"
#include "ops/op.hpp"

namespace normrun {
namespace {

struct Activation {
  std::string name;
  std::string summary;
  Value (*forward)(const NodeContext&, Value x);
  Value (*backward)(const NodeContext&, Value dy, Value x);
  std::vector<AttributeSpec> attributes{};
};

constexpr double sqrt_half = std::numbers::sqrt2 / 2;
constexpr double inv_sqrt_two_pi = std::numbers::inv_sqrtpi * sqrt_half;

bool approximates(const NodeContext& node) { return node.attribute<std::string>("approximate") == "tanh"; }

Value gelu_gate(const NodeContext& node, Value x) {
  if (approximates(node)) return sigmoid(x * (x * x * gelu_cubic + gelu_linear));
  return (call(Pointwise::erf, {x * sqrt_half}) + 1) * 0.5;
}

Value gelu_backward(const NodeContext& node, Value dy, Value x) {
  const Value gate = gelu_gate(node, x);
  const Value gate_slope = approximates(node) ? gate * (1 - gate) * (x * x * (3 * gelu_cubic) + gelu_linear)
                                              : call(Pointwise::exp, {x * x * -0.5}) * inv_sqrt_two_pi;
  return dy * (gate + x * gate_slope);
}

Value leak(const NodeContext& node, Value passed, Value x) {
  return where(x > 0, passed, passed * node.attribute<double>("negative_slope"));
}

Value tanh(Value x) { return call(Pointwise::tanh, {x}); }

std::vector<Activation> activations() {
  using Context = const NodeContext&;
  return {
      {"relu", "max(x, 0).", [](Context, Value x) { return maximum(x, 0); },
       [](Context, Value dy, Value x) { return where(x <= 0, 0, dy); }},
      {"leaky_relu",
       "x where it is positive, else x * negative_slope.",
       [](Context node, Value x) { return leak(node, x, x); },
       leak,
       {{"negative_slope", AttributeType::number, 0.01}}},
      {"gelu",
       "x times the normal distribution function of x.",
       [](Context node, Value x) { return x * gelu_gate(node, x); },
       gelu_backward,
       {{"approximate", AttributeType::choice, std::string("none"), false, {"none", "tanh"}}}},
      {"silu", "x * sigmoid(x).", [](Context, Value x) { return x * sigmoid(x); },
       [](Context, Value dy, Value x) { return dy * sigmoid(x) * (1 + x * (1 - sigmoid(x))); }},
      {"sigmoid", "1 / (1 + exp(-x)).", [](Context, Value x) { return sigmoid(x); },
       [](Context, Value dy, Value x) { return dy * sigmoid(x) * (1 - sigmoid(x)); }},
      {"tanh", "The hyperbolic tangent.", [](Context, Value x) { return tanh(x); },
       [](Context, Value dy, Value x) { return dy * (1 - tanh(x) * tanh(x)); }},
      {"hardswish", "x * clamp(x + 3, 0, 6) / 6.",
       [](Context, Value x) { return x * (minimum(maximum(x + 3, 0), 6) * (1.0 / 6)); },
       [](Context, Value dy, Value x) { return where(x <= -3, 0, where(x >= 3, dy, dy * (x * (1.0 / 3) + 0.5))); }},
  };
}

}  // namespace

std::vector<Op> activation_ops() {
  std::vector<Op> ops;
  for (const Activation& activation : activations()) {
    ops.emplace_back(
        Signature{.name = activation.name,
                  .summary = activation.summary,
                  .inputs = {{"x"}},
                  .outputs = {"y"},
                  .attributes = activation.attributes},
        [formula = activation.forward](NodeContext& node) { node.output("y", formula(node, node.input("x"))); });
    ops.emplace_back(Signature{.name = activation.name + "_backward",
                               .summary = "The gradient of " + activation.name + " at its input x.",
                               .inputs = {{"dy"}, {"x"}},
                               .outputs = {"dx"},
                               .attributes = activation.attributes},
                     [formula = activation.backward](NodeContext& node) {
                       const std::vector<Value> operands = node.broadcast_inputs();
                       node.output("dx", formula(node, operands[0], operands[1]));
                     });
  }
  return ops;
}

}  // namespace normrun
