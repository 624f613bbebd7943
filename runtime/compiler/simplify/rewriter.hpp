#pragma once

#include <functional>

#include "program/builder.hpp"

namespace normrun {

/// Copies a program without its dead code, and lets a rule replace each instruction on the way.
class Rewriter {
 public:
  /// Gets an instruction whose operands are already values of the new program. Returns nothing to keep it.
  using Rule = std::function<std::optional<Value>(Rewriter&, const Instruction&)>;

  /// With `across_nodes` off, a rule sees only the instructions of the node at hand.
  static Program run(const Program& program, bool across_nodes, const Rule& rule);

  Builder& builder() { return builder_; }
  /// The instruction at hand, as a value of the old program.
  ValueId original() const { return original_; }
  Value operand(const Instruction& instruction, int index) { return {builder_, instruction.operands[index]}; }
  /// The operands of `x` if it is a result of `function` in the current instruction's precision; else empty.
  std::vector<Value> match(Value x, Pointwise function);
  /// Whether the instruction at hand is the only reader of `x`.
  bool has_one_use(Value x) const;
  /// Notes that the replacement does the work of `x` too, so that plans still list its node.
  void merge(Value x);

 private:
  Rewriter(const Program& program, bool across_nodes);
  ValueId rewrite(Instruction instruction, const Rule& rule);

  Program result_;
  Builder builder_;
  bool across_nodes_;
  ValueId original_ = -1;
  int node_ = -1;
  std::vector<int> merged_nodes_;
  /// By value of the new program.
  std::map<ValueId, int> uses_;
};

}  // namespace normrun
