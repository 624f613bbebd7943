#pragma once

#include "cuda/codegen/expressions.hpp"

namespace normrun::cuda {

/// Appends one region's types and arguments, and a function with this `head`. `scope` is the namespace that they stand
/// in.
void write_region(const ScheduledRegion& scheduled, const std::string& head, const std::string& scope,
                  SymbolValues largest, Naming naming, KernelSource& source);

std::string indented(const Lines& lines, int depth);

}  // namespace normrun::cuda
