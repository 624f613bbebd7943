#pragma once

#include "graph/node_writer.hpp"
#include "program/program.hpp"

namespace normrun {

/// Names a program's values and shapes in its graph's document, adding nodes for the values that have no name.
class ForwardValues {
 public:
  ForwardValues(const Program& program, NodeWriter& writer);

  Json operand(ValueId value);
  /// The value's name in the graph, or a word for it.
  std::string word_for(ValueId value) const;
  /// An input that has one number in all its elements, and so takes no memory.
  Json constant(const Shape& shape, DType dtype, const Number& number);
  Json ones(const Shape& shape) { return constant(shape, DType::float32, 1); }
  /// One number in all elements, in the compute dtype.
  Json filled(const Shape& shape, double number);
  Json iota(const Size& count);
  Json number(const Size& size);
  /// The mean of `x` over a reduction's axes, and the count that it divides by. An empty batch has a mean of 0.
  Json mean(const Json& x, const Instruction& reduction);
  Json divisor(const Instruction& reduction);
  /// A shape as a graph spells it.
  Json dims(const Shape& shape) const;
  Json reshaped(const Json& operand, const Shape& from, const Shape& to);

 private:
  Json write(const Instruction& instruction);
  Json write_slice(const Instruction& instruction, const Json& x);
  Json write_random(const Instruction& instruction, const std::vector<Json>& state);
  Json write_cast(const Instruction& cast, const Json& x);
  Json write_reduction(const Instruction& instruction);
  Json dim(const Size& size) const;

  const Program& program_;
  NodeWriter& writer_;
  std::map<ValueId, Json> operands_;
  /// The name of each constant, by its declaration.
  std::map<Json, Json> constants_;
};

}  // namespace normrun
