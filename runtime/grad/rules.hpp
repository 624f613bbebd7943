#pragma once

#include "grad/forward_values.hpp"

namespace normrun {

/// Whether a gradient flows from an instruction to that operand.
bool is_differentiable(const Instruction& instruction, int operand);

/// One instruction while its gradient is written.
struct Derivation {
  const Program& program;
  ForwardValues& forward;
  NodeWriter& writer;
  ValueId value;
  Json gradient;
  /// For each value: it depends on an input by which the graph is differentiated.
  const std::vector<bool>& is_active;
};

/// The share of the gradient that goes to one operand, in that operand's shape.
Json operand_gradient(const Derivation& derivation, int operand);

}  // namespace normrun
