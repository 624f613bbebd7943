#pragma once

#include "backend/backend.hpp"
#include "program/program.hpp"
#include "reference/arrays.hpp"

namespace normrun::reference {

/// Gives a value of the program from its operands, in place of `compute`. A run asks for the values in rising order.
using Evaluate = std::function<Array(const Program&, ValueId, const std::vector<Array>& operands, const Call&)>;

/// Runs the primitives one at a time in float64, with no fusion: slow, and what all other devices are judged by.
std::shared_ptr<const Executable> prepare(std::shared_ptr<const Program> program, Evaluate evaluate = {});

std::shared_ptr<const Backend> make_backend(Evaluate evaluate = {});

}  // namespace normrun::reference
