#pragma once

#include "compiler/fusion/draft.hpp"

namespace normrun {

/// The part of a reduction that a draft takes on.
struct TakenReduction {
  int term;
  /// The reduced digits that are left for a later region, in memory order.
  IndexMap remaining;
  /// Threads leave one partial each team, which a later region adds up.
  bool over_batch = false;
};

/// Adds a reduction of the term `operand` over the digits `reduced`. The first one sets the draft's reduced axes.
/// Of one over other axes, the draft does the part that its loop nest allows.
std::optional<TakenReduction> take_reduction(Draft& draft, const Instruction& reduction, int operand,
                                             const IndexMap& reduced);

/// Adds a reduction of a value that is computed from the draft's own results, as of per-channel sums to their groups.
/// The slab grows to hold the digits `reduced`.
std::optional<TakenReduction> take_fold(Draft& draft, const Instruction& reduction, int operand,
                                        const IndexMap& reduced);

}  // namespace normrun
