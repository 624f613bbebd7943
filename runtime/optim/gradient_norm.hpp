// The pass over all gradients that clipping needs.
#pragma once

#include "optim/tensor_lists.hpp"

namespace normrun::optim {

/// How many float64 values `sum_squares` may write for these gradients.
std::int64_t count_partials(const TensorLists& lists);
/// Writes partial sums of the squares of all "grad". It leaves gaps, so `partials` must start as zeros.
void sum_squares(const TensorLists& lists, double* partials);

}  // namespace normrun::optim
