#pragma once

#include "cuda/images.hpp"

namespace normrun::cuda {

/// Loads a blueprint's kernels and constants onto a card. Without a card the result can be described, but not run.
std::shared_ptr<const Executable> load(Blueprint blueprint, const Program& program, const Images& images,
                                       std::shared_ptr<const Card> card);

}  // namespace normrun::cuda
