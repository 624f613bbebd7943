#pragma once

#include "io/host_tensor.hpp"
#include "program/program.hpp"

namespace normrun {

/// SplitMix64's output at `counter`. The standard library's distributions differ between systems.
std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter);

/// An input as its `init` says. Each element depends on the seed, the input's name and its own index alone.
/// Indices start at `first_index`.
HostTensor draw_input(const Binding& input, const Extents& shape, std::uint64_t seed, std::int64_t first_index = 0);

}  // namespace normrun
