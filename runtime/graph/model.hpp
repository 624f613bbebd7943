#pragma once

#include <map>
#include <normrun/dtype.hpp>

#include "base/algorithms.hpp"
#include "base/number.hpp"
#include "graph/signature.hpp"

namespace normrun {

constexpr int graph_version = 1;
constexpr std::int64_t largest_graph_bytes = std::int64_t{64} << 20;
constexpr std::size_t most_nodes = 100'000;

/// How an input is drawn when no file gives it.
struct Draw {
  enum class Kind { normal, uniform, constant, sequence };
  Kind kind = Kind::normal;
  Number first{};     ///< The mean, the low end, the constant or the start.
  double second = 1;  ///< The deviation, the high end or the step.
};

/// The product of numbers and symbols.
struct Stride {
  std::vector<Dim> factors;
  /// A further factor, unless `multiple` is 0: the product of these, rounded up to a multiple.
  std::vector<Dim> rounded{};
  std::int64_t multiple = 0;
};

struct TensorSpec {
  std::string place;
  bool comes_from_call = false;
  std::optional<std::vector<Dim>> shape;
  std::optional<DType> dtype;
  std::optional<Layout> layout;
  std::optional<std::vector<Stride>> strides;
  std::optional<std::int64_t> uid;
  bool host = false;
  /// One number for all elements, or each element in logical order.
  std::optional<std::vector<Number>> value;
  /// The lengths of `value`'s nested arrays.
  std::vector<std::int64_t> value_shape;
  std::optional<Draw> init;
  std::optional<std::string> updates;
};

/// Nothing, a tensor's name or a number.
using Operand = std::variant<std::monostate, std::string, Number>;

/// Ports and attributes stand in the signature's order, with defaults filled in.
struct Node {
  const Signature* op = nullptr;
  /// How messages and plans refer to the node.
  std::string title;
  /// Its index in the file.
  int position = 0;
  std::vector<Operand> inputs;
  std::vector<std::optional<std::string>> outputs;
  std::vector<AttributeValue> attributes;
  std::optional<DType> compute_dtype;

  const PortSpec& port_of(std::size_t input) const { return op->inputs[op->takes_list() ? 0 : input]; }

  std::vector<std::string> tensors_read() const {
    std::vector<std::string> names;
    for (const Operand& operand : inputs) {
      if (const auto* name = std::get_if<std::string>(&operand)) names.push_back(*name);
    }
    return names;
  }

  std::vector<std::string> tensors_made() const {
    std::vector<std::string> names;
    for (const auto& name : outputs) {
      if (name) names.push_back(*name);
    }
    return names;
  }
};

using TensorSpecs = std::map<std::string, TensorSpec>;

/// A graph whose names all resolve. Shapes are checked when it is lowered for given sizes.
struct Model {
  std::string source;
  std::map<std::string, std::int64_t> symbols;
  TensorSpecs inputs;
  TensorSpecs intermediates;
  TensorSpecs outputs;
  /// Producers first, in an order that does not depend on the file's.
  std::vector<Node> nodes;
  std::optional<DType> compute_dtype;

  std::string place_of(const Node& node) const { return source + ", node " + node.title; }

  /// Whether `name` is an input that a caller can give: one that is no constant.
  bool takes(const std::string& name) const { return inputs.contains(name) && !inputs.at(name).value; }
  /// Whether an output updates this input.
  bool updates(const std::string& input) const {
    return std::ranges::any_of(outputs, [&](const auto& output) { return output.second.updates == input; });
  }
  /// Whether an output updates any input.
  bool has_state() const {
    return std::ranges::any_of(outputs, [](const auto& output) { return output.second.updates.has_value(); });
  }
};

}  // namespace normrun
