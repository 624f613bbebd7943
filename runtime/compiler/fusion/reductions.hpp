#pragma once

#include "compiler/fusion/draft.hpp"

namespace normrun {

/// The part of a reduction that a draft computes.
struct TakenReduction {
  int term;
  /// The reduced digits that are left for a later region, in memory order.
  IndexMap remaining;
  /// It reduces over the batch: each team stores one partial, and a later region adds those up.
  bool over_batch = false;
};

/// Adds a reduction of the term `operand` over the digits `reduced`. The first reduction sets the draft's reduced axes.
/// If a later one has other axes, the draft computes only the part that its loop nest allows.
std::optional<TakenReduction> take_reduction(Draft& draft, const Instruction& reduction, int operand,
                                             const IndexMap& reduced);

/// Adds a fold: a reduction of a value that is computed from the draft's own reductions, such as per-channel sums added
/// up by group. The slab grows to hold the digits `reduced`.
std::optional<TakenReduction> take_fold(Draft& draft, const Instruction& reduction, int operand,
                                        const IndexMap& reduced);

}  // namespace normrun
