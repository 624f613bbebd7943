// What each primitive means, on whole arrays in float64.
#pragma once

#include "backend/executable.hpp"
#include "program/program.hpp"

namespace normrun::reference {

/// Contiguous, in logical order. An array of integers holds the bits of int64s.
struct Array {
  Extents extents;
  std::shared_ptr<double[]> values;  // NOLINT(*-avoid-c-arrays): a vector would write every element twice.

  static Array of(const Extents& extents) { return {extents, decltype(values)(new double[element_count(extents)])}; }
};

Array compute(const Program& program, const Instruction& instruction, const std::vector<Array>& operands,
              const Call& call);
void write_output(const Binding& output, const Array& result, std::byte* memory, SymbolValues sizes);

}  // namespace normrun::reference
