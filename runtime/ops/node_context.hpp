#pragma once

#include "base/error.hpp"
#include "program/builder.hpp"

namespace normrun {

using MaybeValue = std::optional<Value>;

/// A named tensor while its graph is lowered.
struct LoweredTensor {
  Value value;
  bool channels_last = false;
  /// For sums from `genstats`: how many values went into each.
  std::optional<Size> summed_count{};
  /// The graph fixes its dtype, or that of the tensor that it is a view of.
  bool declared = false;
  /// Its node computed it in float64, or exactly in a node that asked for float64.
  bool is_precise = false;
};

/// What lowering has found so far.
struct Scope {
  const Model& model;
  Program& program;
  Builder& builder;
  std::map<std::string, Size> symbols{};
  std::map<std::string, LoweredTensor> tensors{};

  Shape resolve(const std::vector<Dim>& dims) const;
  std::string describe(const Shape& shape) const;
};

/// An op's view of one node: its checked ports and attributes, and the place for its results.
class NodeContext {
 public:
  NodeContext(Scope& scope, const Node& node);

  Builder& builder() const { return scope_.builder; }
  const Scope& scope() const { return scope_; }

  MaybeValue find(const std::string& port) const;
  Value input(const std::string& port) const;
  /// The port's tensor, or null where it is a number or left out.
  const LoweredTensor* tensor(const std::string& port) const;
  /// The port, which must have exactly `shape`.
  Value same_shape(const std::string& port, const Shape& shape) const;
  /// The port, which must broadcast to `shape`.
  MaybeValue broadcastable(const std::string& port, const Shape& shape) const;
  /// The port in `shape`, from which it may differ in 1s only. A number fills the shape.
  MaybeValue shaped(const std::string& port, const Shape& shape) const;
  /// The port, which must have one element, at rank 0.
  Value scalar(const std::string& port) const;
  Value epsilon() const;
  /// All given ports, which must broadcast together.
  std::vector<Value> broadcast_inputs() const;
  /// The precision for an op that is exact on integers. It is int64 if one of these ports has an integer tensor, and
  /// all others have whole numbers. Otherwise it is the node's own.
  DType precision_of(std::initializer_list<const char*> ports) const;
  /// The tensors on an op's only port, if that takes a list.
  std::vector<Value> list() const;

  template <class Type>
  const Type* find_attribute(const std::string& name) const {
    return std::get_if<Type>(&attribute_value(name));
  }
  template <class Type>
  const Type& attribute(const std::string& name) const {
    return std::get<Type>(attribute_value(name));
  }
  /// The attribute as distinct axes of a tensor of `rank`, counted from the front, in the order given.
  std::optional<std::vector<int>> axes(const std::string& name, int rank) const;
  /// The attribute "axis", counted from the front.
  int axis(int rank) const;
  /// The attribute "shape", which may have no -1.
  Shape full_shape() const;

  bool wants(const std::string& port) const;
  void output(const std::string& port, Value value, std::optional<Size> summed_count = {});
  /// Gives `y` a view of `x`, which keeps what is known of x's elements.
  void output_view(Value view);
  /// Gives a port a value whose dtype the graph fixes, if `declared`.
  void output_moved(const std::string& port, Value value, bool declared);
  /// Gives `y` a value of x's rank, which is channels-last if x is. It may be made of x's own elements.
  void output_in_layout_of_x(Value value, bool has_elements_of_x);
  /// Whether the graph fixes the dtype of the node's input at that position.
  bool is_declared(int position) const;
  const std::vector<std::optional<LoweredTensor>>& results() const { return results_; }

  template <class... Args>
  [[noreturn]] void refuse(const std::string& key, fmt::format_string<Args...> cause, Args&&... args) const {
    normrun::refuse(place_of(key), cause, std::forward<Args>(args)...);
  }
  std::string describe(const Shape& shape) const { return scope_.describe(shape); }

 private:
  const Operand& operand(const std::string& port) const;
  const AttributeValue& attribute_value(const std::string& name) const;
  int from_front(const std::string& name, std::int64_t axis, int rank) const;
  std::size_t output_index(const std::string& port) const;
  std::string place_of(const std::string& key) const;

  Scope& scope_;
  const Node& node_;
  std::vector<std::optional<LoweredTensor>> results_;
};

bool same_but_for_ones(Shape left, Shape right);

}  // namespace normrun
