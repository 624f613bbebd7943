#include "cuda/schedule/target.hpp"

#include <array>
#include <bit>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun::cuda {

Target Target::limited_to(int sms) const {
  if (sms == 0 || sms >= sm_count) return *this;
  Target part = *this;
  part.sm_count = sms;
  part.is_limited = true;
  // A green context's SMs come in groups that hold only portable clusters.
  part.cluster_limit =
      std::min({cluster_limit, portable_cluster_size, static_cast<int>(std::bit_floor<unsigned>(sms))});
  // One SM can draw only about twice its share of the bandwidth.
  part.gigabytes_per_second = std::clamp(2 * sms * gigabytes_per_second / sm_count, 1, gigabytes_per_second);
  return part;
}

Target Target::beside_collectives() const {
  // NCCL takes an SM for each of its channels. A cooperative launch that needed one would wait until the collective
  // ends.
  constexpr int most_channels = 32;
  Target shared = *this;
  shared.spared_sms = std::min(most_channels, sm_count / 4);
  return shared;
}

Target typical_target(const std::string& arch) {
  constexpr int kib = 1024;
  constexpr int mib = kib * kib;
  constexpr std::array<Target, 10> cards{{
      {80, 108, 164 * kib, 2048, 40 * mib, 2039, 1410},
      {86, 82, 100 * kib, 1536, 6 * mib, 936, 1695},
      {87, 16, 164 * kib, 1536, 4 * mib, 205, 1300},
      {89, 128, 100 * kib, 1536, 72 * mib, 1008, 2520},
      {90, 132, 228 * kib, 2048, 50 * mib, 3352, 1980},
      {100, 148, 228 * kib, 2048, 126 * mib, 7700, 1965},
      {103, 148, 228 * kib, 2048, 126 * mib, 7700, 1965},
      {110, 20, 228 * kib, 1536, 32 * mib, 273, 1575},
      {120, 170, 100 * kib, 1536, 96 * mib, 1792, 2410},
      {121, 48, 100 * kib, 1536, 24 * mib, 273, 2420},
  }};
  for (const Target& gpu : cards) {
    if (gpu.name() == lowercase(arch)) return gpu;
  }
  refuse("", "{}", unknown("architecture", arch, map_to_vector(cards, [](const Target& gpu) { return gpu.name(); })));
}

}  // namespace normrun::cuda
