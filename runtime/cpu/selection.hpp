#pragma once

#include "cpu/chain.hpp"

namespace normrun::cpu {

/// An operand of a statement: a stream, or the result of an earlier statement.
struct Argument {
  enum class Kind { none, uniform, vector, result };

  Kind kind = Kind::none;
  int index = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr, readability-implicit-bool-conversion)
  friend auto operator<=>(const Argument&, const Argument&) = default;
};

struct Statement {
  Opcode opcode;
  std::array<Argument, 3> arguments{};
  /// The stream that it writes, or -1.
  int target = -1;
  LineFunction function = nullptr;
  /// Set on an in-place store. Fused with its load, it would update the overlap of the tail twice.
  bool is_unfusable = false;
};

/// Appends the statement in a form that the catalog has, after any copies that this takes. Gives its result.
Argument append_statement(std::vector<Statement>& statements, Statement statement);

/// Instruction selection: covers the statements with the microkernels that make the fewest calls and memory writes. The
/// statements use `streams` streams. Only a hot loop is worth generating code for.
Chain select_microkernels(const std::vector<Statement>& statements, int streams, const CompiledMicrokernels& compiled,
                          bool is_hot);

}  // namespace normrun::cpu
