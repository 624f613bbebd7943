#include "graph/canonical.hpp"

#include <spdlog/fmt/fmt.h>

#include "base/hash.hpp"

namespace normrun {
namespace {

/// Writes values so that no two different ones give the same text: all carry their length or an end mark.
class Encoder {
 public:
  template <class... Values>
  void add_all(const Values&... values) {
    (add(values), ...);
  }
  const std::string& text() const { return text_; }

 private:
  void add(std::monostate /*nothing*/) {}
  void add(const std::string& text) {
    add(text.size());
    text_ += text;
  }
  void add(const Number& number) { number.is_real() ? add(number.real()) : add(number.integer()); }
  void add(const Draw& draw) { add_all(draw.kind, draw.first, draw.second); }
  /// A plain number is written alone, which keeps the hashes of release 0.1.
  void add(const Stride& stride) {
    if (stride.multiple != 0) return add_all(-2, stride.factors, stride.rounded, stride.multiple);
    const auto* number = stride.factors.size() == 1 ? std::get_if<std::int64_t>(stride.factors.data()) : nullptr;
    number != nullptr ? add(*number) : add_all(-1, stride.factors);
  }
  void add(const Node& node) {
    std::vector<AttributeValue> attributes = node.attributes;
    const auto is_left_out = [&](const AttributeSpec& spec) {
      return spec.is_addition && attributes.back() == spec.fallback;
    };
    while (!attributes.empty() && is_left_out(node.op->attributes[attributes.size() - 1])) attributes.pop_back();
    add_all(node.op->name, node.inputs, node.outputs, attributes, node.compute_dtype);
  }
  void add(const TensorSpec& spec) {
    add_all(spec.shape, spec.dtype, spec.layout, spec.strides, spec.uid, spec.host, spec.value, spec.value_shape,
            spec.init, spec.updates);
  }

  template <class Scalar>
  std::enable_if_t<std::is_scalar_v<Scalar>> add(Scalar value) {
    if constexpr (std::is_enum_v<Scalar>) {
      add(static_cast<int>(value));
    } else {
      fmt::format_to(std::back_inserter(text_), "{};", value);
    }
  }
  template <class Value>
  void add(const std::optional<Value>& value) {
    add(value.has_value());
    if (value) add(*value);
  }
  template <class... Values>
  void add(const std::variant<Values...>& value) {
    add(value.index());
    std::visit([this](const auto& alternative) { this->add(alternative); }, value);
  }
  template <class Value>
  void add(const std::vector<Value>& values) {
    add(values.size());
    for (const Value& value : values) add(value);
  }
  template <class Value>
  void add(const std::map<std::string, Value>& entries) {
    add(entries.size());
    for (const auto& [key, value] : entries) add_all(key, value);
  }

  std::string text_;
};

}  // namespace

std::string graph_hash(const Model& model) {
  Encoder encoder;
  encoder.add_all(graph_version, model.symbols, model.inputs, model.intermediates, model.outputs, model.nodes,
                  model.compute_dtype);
  return hash_of(encoder.text());
}

}  // namespace normrun
