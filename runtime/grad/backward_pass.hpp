#pragma once

#include "grad/forward_values.hpp"
#include "graph/model.hpp"

namespace normrun {

/// Carries gradients from a graph's outputs back to its inputs, writing the nodes that compute them.
class BackwardPass {
 public:
  /// `program` is `lower_in_general`'s, and `inputs` are the values by which it is differentiated.
  BackwardPass(const Model& model, const Program& program, NodeWriter& writer, ForwardValues& forward,
               const std::vector<ValueId>& inputs);

  ValueId value_of(const std::string& tensor) const { return values_.at(tensor); }
  void add_gradient(ValueId value, const Json& gradient);
  void run();
  /// The sum of all that reached the value, or null.
  Json take_gradient(ValueId value);

 private:
  /// The value on the port, if it needs a gradient.
  std::optional<ValueId> active_input(const Node& node, std::size_t port) const;
  /// The op that gives all the gradients that this node must, or null.
  const Signature* backward_op(const Node& node) const;
  bool passes_gradient(const Instruction& instruction, int side) const;
  Json saved_statistics(const Node& node);
  void write_backward_op(const Node& node, const Signature& backward);
  void write_primitive(const Node& node, ValueId value);

  const Model& model_;
  const Program& program_;
  NodeWriter& writer_;
  ForwardValues& forward_;
  std::map<std::string, ValueId> values_;
  std::vector<bool> is_active_;
  std::map<ValueId, std::vector<Json>> gradients_;
};

}  // namespace normrun
