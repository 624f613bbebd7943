#pragma once

#include "graph/node_writer.hpp"
#include "program/program.hpp"

namespace normrun {

/// Names a program's values and shapes in its graph's document, adding nodes for the values that have no name.
class ForwardValues {
 public:
  ForwardValues(const Program& program, NodeWriter& writer, std::string source);

  Json operand(ValueId value);
  /// The value's name in the graph, or a word for it.
  std::string word_for(ValueId value) const;
  /// A tensor of ones, which takes no memory.
  Json ones(const Shape& shape);
  Json filled(const Shape& shape, double number);
  /// `count` integers from `start` on. If `count` varies, it must stay within `limit`, or else its size in the graph.
  Json sequence(std::int64_t start, std::int64_t step, const Size& count, const Size& limit = 0);
  Json number(const Size& size);
  /// The mean of `x` over a reduction's axes, and the count that it divides by. An empty batch has a mean of 0.
  Json mean(const Json& x, const Instruction& reduction);
  Json divisor(const Instruction& reduction);
  /// For an input. A product of symbols becomes a symbol of its own.
  Json declared_shape(const Shape& shape);
  Json reshaped(const Json& operand, const Shape& from, const Shape& to);

 private:
  Json write(const Instruction& instruction);
  Json write_pointwise(const Instruction& instruction, const std::vector<Json>& operands);
  Json write_slice(const Instruction& instruction, const Json& x);
  Json write_random(const Instruction& instruction, const std::vector<Json>& state);
  Json rounded(const Json& x, DType dtype);
  Json write_reduction(const Instruction& instruction);
  /// Null for a size that is neither a number nor one symbol.
  Json dim(const Size& size) const;

  const Program& program_;
  NodeWriter& writer_;
  std::string source_;
  std::map<ValueId, Json> operands_;
  std::map<Shape, Json> ones_;
};

}  // namespace normrun
