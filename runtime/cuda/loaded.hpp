#pragma once

#include "cuda/blueprint.hpp"

namespace normrun::cuda {

struct LoadedVariant {
  std::shared_ptr<const Kernel> wide;
  std::shared_ptr<const Kernel> narrow;
  /// The same for both builds, so that they divide the work alike.
  std::int64_t capacity;
};

/// A blueprint on its card.
struct Loaded {
  Blueprint blueprint;
  std::shared_ptr<const Card> card;
  /// By operation and variant.
  std::vector<std::vector<LoadedVariant>> kernels{};
  /// By binding; null for all but constants.
  std::vector<Allocation> constants{};
  Extents largest_sizes{};
};

std::unique_ptr<Runner> make_launcher(const Loaded& loaded);

}  // namespace normrun::cuda
