#pragma once

#include "program/program.hpp"

namespace normrun {

/// Marks each quotient that reaches a decision as `is_exact`. A decision is a rounding to a whole number, a comparison,
/// a condition or an index. There an error in the last bit becomes a whole step: 41 * (1 / 41) has a floor of 0.
void mark_deciding_quotients(Program& program);

}  // namespace normrun
