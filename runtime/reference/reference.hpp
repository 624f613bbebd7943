#pragma once

#include "backend/backend.hpp"
#include "program/program.hpp"

namespace normrun::reference {

/// Runs the primitives one at a time in float64, with no fusion: slow, and what all other devices are judged by.
std::shared_ptr<const Executable> prepare(std::shared_ptr<const Program> program);

std::shared_ptr<const Backend> make_backend();

}  // namespace normrun::reference
