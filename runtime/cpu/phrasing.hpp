#pragma once

#include "cpu/routine.hpp"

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
  ScalarFunction function = nullptr;
  /// It overwrites an input. In one loop with the load, overlapping groups would be updated twice.
  bool stands_alone = false;
};

/// Whether some loop takes the statement by itself, with its uniform arguments as they are.
bool has_loop(const Statement& statement);

/// Covers the statements with as few phrases as it can. They use `streams` streams.
Routine phrase(const std::vector<Statement>& statements, int streams, const Loops& loops);

}  // namespace normrun::cpu
