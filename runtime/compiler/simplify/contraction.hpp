#pragma once

#include "program/program.hpp"

/// Rewrites that change rounding. They are applied once to the whole program, and never by a back end, so a value has
/// the same bits in every kernel that computes it. They ignore the batch size, so a row's bits do not depend on the
/// number of rows.
namespace normrun {

/// Turns a / b into a * (1 / b) where b is a count or a square root, and the quotient need not be exact.
Program hoist_reciprocals(const Program& program, bool across_nodes);

/// Turns a * b + c into a fused multiply-add where nothing else reads the product.
Program contract_multiply_adds(const Program& program, bool across_nodes);

}  // namespace normrun
