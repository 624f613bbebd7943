#pragma once

#include "program/program.hpp"

namespace normrun {

/// Works out a sum whose summands are all the same but at one index, as autograd writes it for a loss's gradient.
/// What is left of that gradient then needs no reduction, and only one pass.
Program solve_one_hot_sums(const Program& program);

}  // namespace normrun
