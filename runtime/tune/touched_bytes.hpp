#pragma once

#include "program/program.hpp"

namespace normrun {

/// The bytes of all inputs and outputs, less the parts that slices, lookups and updates leave untouched.
std::int64_t touched_bytes(const Program& program, SymbolValues sizes);

}  // namespace normrun
