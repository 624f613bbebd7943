#pragma once

#include "grad/rules.hpp"

namespace normrun {

/// `operand_gradient` for a slice, a concat, a gather or a scatter.
Json indexing_gradient(const Derivation& derivation, int operand);

}  // namespace normrun
