#pragma once

#include "program/program.hpp"

namespace normrun {

/// Turns sum(w * sum(x)) into one sum of w * x, where the inner sum is over x's last axes. Autograd writes groupnorm's
/// backward in that form: by channel, then by group. The single sum costs more for each element, but can share a kernel
/// with its readers where the nested sums cannot. Nothing if the program has no such sums.
std::optional<Program> flatten_nested_sums(const Program& program);

}  // namespace normrun
