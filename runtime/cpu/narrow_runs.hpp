// Conversions of adjacent elements between float32 and the narrow dtypes that have no opcode.
#pragma once

#include "cpu/strided_lines.hpp"

namespace normrun::cpu {

/// Returns false, having done nothing, unless it has a loop for these runs. A packed target must be whole bytes.
bool convert_narrow_run(const ElementRun<const std::byte>& from, const ElementRun<std::byte>& to, std::int64_t count);

}  // namespace normrun::cpu
