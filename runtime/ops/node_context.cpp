#include "ops/node_context.hpp"

#include "base/algorithms.hpp"
#include "base/text.hpp"
#include "graph/tensor_reader.hpp"

namespace normrun {
namespace {

template <class Spec>
std::size_t index_named(const std::vector<Spec>& specs, const std::string& name) {
  return std::ranges::find(specs, name, &Spec::name) - specs.begin();
}

}  // namespace

Shape Scope::resolve(const std::vector<Dim>& dims) const {
  return map_to_vector(dims, [&](const Dim& dim) {
    const auto* name = std::get_if<std::string>(&dim);
    if (name == nullptr) return Size(std::get<std::int64_t>(dim));
    return symbols.contains(*name) ? symbols.at(*name) : element_count(resolve(factors_of_product(*name, model)));
  });
}

std::string Scope::describe(const Shape& shape) const {
  const auto describe_size = [&](const Size& size) {
    if (!size.is_static() && size.symbols().empty()) return std::to_string(size.value(program.largest_sizes()));
    std::vector<std::string> factors;
    for (const int symbol : size.symbols()) factors.push_back(printable(program.symbols[symbol].name));
    if (size.factor() != 1 || factors.empty()) factors.push_back(std::to_string(size.factor()));
    return join(factors, "*");
  };
  return "[" + join(map_to_vector(shape, describe_size)) + "]";
}

NodeContext::NodeContext(Scope& scope, const Node& node) : scope_(scope), node_(node), results_(node.outputs.size()) {}

MaybeValue NodeContext::find(const std::string& port) const {
  if (const auto* number = std::get_if<Number>(&operand(port))) {
    // Among integers, a fraction on a port such as a condition must not be rounded.
    const bool would_round = is_integer(builder().precision()) && !number->is_integer();
    return builder().constant(*number, {}, would_round ? DType::float64 : builder().precision());
  }
  if (const LoweredTensor* named = tensor(port)) return named->value.named(port);
  return std::nullopt;
}

Value NodeContext::input(const std::string& port) const { return find(port).value(); }

const LoweredTensor* NodeContext::tensor(const std::string& port) const {
  const auto* name = std::get_if<std::string>(&operand(port));
  return name != nullptr ? &scope_.tensors.at(*name) : nullptr;
}

Value NodeContext::same_shape(const std::string& port, const Shape& shape) const {
  const Value value = input(port);
  if (value.shape() != shape) refuse(port, "shape {} must be x's shape {}", describe(value.shape()), describe(shape));
  return value;
}

MaybeValue NodeContext::broadcastable(const std::string& port, const Shape& shape) const {
  const MaybeValue value = find(port);
  if (value && broadcast(value->shape(), shape) != shape) {
    refuse(port, "shape {} does not broadcast to x's shape {}", describe(value->shape()), describe(shape));
  }
  return value;
}

MaybeValue NodeContext::shaped(const std::string& port, const Shape& shape) const {
  if (const auto* number = std::get_if<Number>(&operand(port))) return builder().constant(*number, shape);
  const MaybeValue value = find(port);
  if (!value) return std::nullopt;
  if (!same_but_for_ones(value->shape(), shape)) {
    refuse(port, "shape {} does not fit: it must be {}, with or without the 1s", describe(value->shape()),
           describe(shape));
  }
  return reshape(*value, shape);
}

Value NodeContext::scalar(const std::string& port) const {
  const Value value = input(port);
  if (element_count(value.shape()) != 1)
    refuse(port, "it must have one element, not shape {}", describe(value.shape()));
  return reshape(value, {});
}

Value NodeContext::epsilon() const {
  const Value value = scalar("epsilon");
  if (value.literal().value_or(0) < 0) refuse("epsilon", "{} is negative; it must be 0 or more", *value.literal());
  if (const int binding = builder()[input("epsilon").id()].binding; binding >= 0) {
    scope_.program.bindings[binding].non_negative = true;
  }
  return value;
}

std::vector<Value> NodeContext::broadcast_inputs() const {
  std::vector<Value> values;
  Shape shape;
  for (const PortSpec& port : node_.op->inputs) {
    const MaybeValue value = find(port.name);
    if (!value) continue;
    const std::optional<Shape> common = broadcast(shape, value->shape());
    if (!common) {
      refuse(port.name, "shape {} does not broadcast with {}; axes are matched from the last", describe(value->shape()),
             describe(shape));
    }
    shape = *common;
    values.push_back(*value);
  }
  return values;
}

DType NodeContext::precision_of(std::initializer_list<const char*> ports) const {
  const auto has_integers = [&](const char* port) {
    return tensor(port) != nullptr && is_integer(tensor(port)->value.dtype());
  };
  const auto has_fractions = [&](const char* port) {
    if (const auto* number = std::get_if<Number>(&operand(port))) return !number->is_integer();
    return tensor(port) != nullptr && is_float(tensor(port)->value.dtype());
  };
  const bool is_exact = std::ranges::any_of(ports, has_integers) && std::ranges::none_of(ports, has_fractions);
  return is_exact ? DType::int64 : builder().precision();
}

std::optional<std::vector<int>> NodeContext::axes(const std::string& name, int rank) const {
  const auto* given = find_attribute<std::vector<Dim>>(name);
  if (given == nullptr) return std::nullopt;
  if (given->empty() && name == "axes") refuse(name, "it may not be empty");
  std::vector<int> result;
  for (const Dim& dim : *given) {
    const int axis = from_front(name, std::get<std::int64_t>(dim), rank);
    if (contains(result, axis)) refuse(name, "axis {} is named twice", axis);
    result.push_back(axis);
  }
  return result;
}

int NodeContext::axis(int rank) const { return from_front("axis", attribute<std::int64_t>("axis"), rank); }

Shape NodeContext::full_shape() const {
  Shape shape = scope_.resolve(attribute<std::vector<Dim>>("shape"));
  if (contains(shape, Size(-1))) refuse("shape", "{} has a -1, and nothing gives its size", describe(shape));
  return shape;
}

int NodeContext::from_front(const std::string& name, std::int64_t axis, int rank) const {
  if (axis < -rank || axis >= rank) refuse(name, "axis {} is out of range for a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<Value> NodeContext::list() const {
  return map_to_vector(node_.tensors_read(),
                       [&](const std::string& name) { return scope_.tensors.at(name).value.named("part"); });
}

bool NodeContext::wants(const std::string& port) const { return node_.outputs.at(output_index(port)).has_value(); }

void NodeContext::output(const std::string& port, Value value, std::optional<Size> summed_count) {
  const bool inherits_channels_last = std::ranges::any_of(node_.op->inputs, [&](const PortSpec& spec) {
    const LoweredTensor* read = tensor(spec.name);
    return read != nullptr && read->channels_last &&
           builder().extents(read->value.shape()) == builder().extents(value.shape());
  });
  results_.at(output_index(port)) = LoweredTensor{value.named(port), inherits_channels_last, summed_count};
}

void NodeContext::output_view(Value view) {
  const LoweredTensor* x = tensor("x");
  output("y", view, x != nullptr ? x->summed_count : std::nullopt);
  results_[0]->declared = is_declared(0);
}

void NodeContext::output_moved(const std::string& port, Value value, bool declared) {
  output(port, value);
  results_[output_index(port)]->declared = declared;
}

void NodeContext::output_in_layout_of_x(Value value, bool has_elements_of_x) {
  output_moved("y", value, has_elements_of_x && is_declared(0));
  results_[0]->channels_last = tensor("x") != nullptr && tensor("x")->channels_last;
}

bool NodeContext::is_declared(int position) const {
  const auto* name = std::get_if<std::string>(&node_.inputs[position]);
  return name != nullptr && scope_.tensors.at(*name).declared;
}

const Operand& NodeContext::operand(const std::string& port) const {
  static const Operand absent;
  const std::size_t index = index_named(node_.op->inputs, port);
  return index < node_.inputs.size() ? node_.inputs[index] : absent;
}

const AttributeValue& NodeContext::attribute_value(const std::string& name) const {
  return node_.attributes.at(index_named(node_.op->attributes, name));
}

std::size_t NodeContext::output_index(const std::string& port) const {
  return std::ranges::find(node_.op->outputs, port) - node_.op->outputs.begin();
}

std::string NodeContext::place_of(const std::string& key) const {
  const auto* name = std::get_if<std::string>(&operand(key));
  return scope_.model.place_of(node_) + ", " + quote(key) +
         (name != nullptr && *name != key ? " = " + quote(*name) : "");
}

bool same_but_for_ones(Shape left, Shape right) {
  std::erase(left, Size(1));
  std::erase(right, Size(1));
  return left == right;
}

}  // namespace normrun
