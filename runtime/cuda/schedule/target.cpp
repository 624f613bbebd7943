#include "cuda/schedule/target.hpp"

#include <array>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun::cuda {

Target typical_target(const std::string& arch) {
  constexpr int kib = 1024;
  constexpr int mib = kib * kib;
  constexpr std::array<Target, 7> cards{{
      {80, 108, 164 * kib, 2048, 40 * mib, 2039},
      {86, 82, 100 * kib, 1536, 6 * mib, 936},
      {89, 128, 100 * kib, 1536, 72 * mib, 1008},
      {90, 132, 228 * kib, 2048, 50 * mib, 3352},
      {100, 148, 228 * kib, 2048, 126 * mib, 7700},
      {103, 148, 228 * kib, 2048, 126 * mib, 7700},
      {120, 170, 100 * kib, 1536, 96 * mib, 1792},
  }};
  for (const Target& gpu : cards) {
    if (gpu.name() == lowercase(arch)) return gpu;
  }
  refuse("", "{}", unknown("architecture", arch, map_to_vector(cards, [](const Target& gpu) { return gpu.name(); })));
}

}  // namespace normrun::cuda
