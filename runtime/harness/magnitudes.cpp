#include "harness/magnitudes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <span>

#include "base/parallel.hpp"

namespace normrun {
namespace {

constexpr std::size_t binade_count = 2048;
/// Magnitudes that are less than this factor apart are always peers.
constexpr double peer_factor = 16;

std::size_t binade_of(double value) { return std::bit_cast<std::uint64_t>(value) >> 52 & (binade_count - 1); }

/// The magnitudes between two neighbouring powers of two.
struct Binade {
  std::int64_t count = 0;
  double least = HUGE_VAL;
  double most = 0;

  void add(const Binade& other) {
    count += other.count;
    least = std::min(least, other.least);
    most = std::max(most, other.most);
  }
};

/// Binades in rising order, none of them empty.
using Binades = std::span<const Binade>;

std::vector<Binade> count_binades(std::int64_t count, const std::function<double(std::int64_t)>& element) {
  std::vector<Binade> binades(binade_count);
  std::mutex mutex;
  parallel_for(count, element_grain, [&](std::int64_t first, std::int64_t end) {
    std::vector<Binade> own(binade_count);
    for (std::int64_t index = first; index < end; ++index) {
      if (const double size = std::fabs(element(index)); std::isfinite(size)) own[binade_of(size)].add({1, size, size});
    }
    const std::lock_guard lock(mutex);
    for (std::size_t index = 0; index < binade_count; ++index) binades[index].add(own[index]);
  });
  std::erase_if(binades, [](const Binade& binade) { return binade.count == 0; });
  return binades;
}

std::int64_t elements_in(Binades binades) {
  std::int64_t count = 0;
  for (const Binade& binade : binades) count += binade.count;
  return count;
}

/// Whether the elements of `lower` may be sums that cancelled, of terms as large as those of `upper`.
bool may_have_cancelled(Binades lower, Binades upper) {
  const bool is_fill_value = upper.size() == 1 && upper[0].least == upper[0].most;
  if (is_fill_value || elements_in(lower) > 4 * elements_in(upper)) return false;
  // Such sums are spread evenly near 0, so k different ones all lie below a gap with a chance of gap^-k.
  double different = 0;
  for (const Binade& binade : lower)
    different += binade.most == 0 ? 0 : binade.least == binade.most ? 1 : static_cast<double>(binade.count);
  constexpr double longest_odds = 1 << 16;
  return std::pow(upper.front().least / lower.back().most, different) < longest_odds;
}

/// The largest magnitude, but at most `peer_factor` times the one that nine in ten nonzero elements stay below.
double usual_top(Binades group) {
  const Binades nonzero = group.subspan(group.size() > 1 && group[0].most == 0 ? 1 : 0);
  std::int64_t above = elements_in(nonzero) / 10;
  auto binade = nonzero.rbegin();
  for (; binade->count <= above; ++binade) above -= binade->count;
  return std::min(group.back().most, peer_factor * binade->most);
}

}  // namespace

Magnitudes::Magnitudes(std::int64_t count, const std::function<double(std::int64_t)>& element) : peers_(binade_count) {
  const std::vector<Binade> binades = count_binades(count, element);
  const auto end_of_run = [&](auto first) {
    const auto last = std::adjacent_find(first, binades.end(), [](const Binade& low, const Binade& high) {
      return high.least >= peer_factor * low.most;
    });
    return last == binades.end() ? last : last + 1;
  };
  // A group of peers is a run of binades without a wide gap, with any runs below it that may have cancelled.
  for (auto first = binades.begin(); first != binades.end();) {
    auto end = end_of_run(first);
    while (end != binades.end() && may_have_cancelled({first, end}, {end, end_of_run(end)})) end = end_of_run(end);
    const double top = usual_top({first, end});
    for (; first != end; ++first) peers_[binade_of(first->most)] = top;
  }
}

double Magnitudes::around(double value) const { return std::max(peers_[binade_of(value)], std::fabs(value)); }

}  // namespace normrun
