#pragma once

#include <memory>

#include "device/multiplier.hpp"

namespace normrun::cpu {

/// Loads a CBLAS. The product must be a plain one.
std::unique_ptr<Multiplier> make_blas_multiplier(const Product& product, int threads);

}  // namespace normrun::cpu
