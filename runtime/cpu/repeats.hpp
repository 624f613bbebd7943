#pragma once

#include "compiler/region/library_call.hpp"

namespace normrun::cpu {

struct RepeatsPointers {
  const std::byte* indices;
  /// Null unless the call sums.
  const std::byte* values;
  std::byte* result;
  std::byte* scratch;
};

std::int64_t repeats_scratch_bytes(const RepeatsCall& call, SymbolValues largest);

/// Runs `drop_repeats` or `sum_repeats`. The values must have the dtype of their totals.
void run_repeats(const RepeatsCall& call, SymbolValues sizes, const RepeatsPointers& memory, int threads);

}  // namespace normrun::cpu
