#pragma once

#include "api/internals.hpp"

namespace twin {

/// Compiles for a small pretend card that runs the generated CUDA source on the host, under AddressSanitizer.
/// It catches wrong indices, tails and missing barriers; it says nothing of speed or of the GPU's memory model.
normrun::Provisions pretend_card(int arch = 90);

/// A card that compiles nothing and only counts its launches, for tests of planning, caching and the launch path.
normrun::Provisions idle_card();
std::int64_t idle_launches();

}  // namespace twin
