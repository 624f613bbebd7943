#pragma once

#include <map>

#include "program/program.hpp"

namespace normrun {

/// An axis of one output along which the work is independent, such as a layernorm's rows or a batchnorm's channels.
struct Slicing {
  int output;
  /// For each value that the output needs and that varies along that axis: which of its own axes it is.
  std::map<ValueId, int> axes;
};

/// The longest such axis of the output with this binding, if it has any.
std::optional<Slicing> find_slicing(const Program& program, int output);

/// The program with that output alone and `count` places along that axis. All its tensors are contiguous.
Program sliced(Program program, const Slicing& slicing, std::int64_t count);

}  // namespace normrun
