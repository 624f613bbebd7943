#include "harness/compare.hpp"

#include <spdlog/fmt/fmt.h>

#include <atomic>
#include <cmath>
#include <mutex>

#include "base/algorithms.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "harness/summary.hpp"

namespace normrun {
namespace {

/// The error over what is allowed: more than 1 fails.
double excess(double got, double want, double allowed) {
  if (got == want || (std::isnan(got) && std::isnan(want))) return 0;
  if (!std::isfinite(got) || !std::isfinite(want)) return HUGE_VAL;
  const double error = std::fabs(got - want);
  return error <= allowed ? error / allowed : std::max(error / allowed, std::nextafter(1.0, 2.0));
}

/// Whether no value of the dtype lies between the two.
bool are_neighbours(DType dtype, double got, double want) {
  const double middle = round_to(dtype, (got + want) / 2);
  if (dtype == DType::float8_e8m0fnu) return got == 2 * want || want == 2 * got;
  return !is_integer(dtype) && std::isfinite(got - want) && (middle == got || middle == want);
}

Extents unravel(std::int64_t index, const Extents& shape) {
  Extents position(shape.size());
  for (int axis = count_of(shape) - 1; axis >= 0; index /= shape[axis--]) position[axis] = index % shape[axis];
  return position;
}

}  // namespace

Comparison compare(const std::string& name, const HostTensor& got, const HostTensor& want, const Tolerance& tolerance,
                   const Sample* sample) {
  if (got.shape != want.shape)
    return {name, fmt::format("its shape is {}, and {} was expected", format_list(got.shape), format_list(want.shape)),
            HUGE_VAL};
  const Summary expected = summarize(want);
  const double largest = std::max(-expected.min, expected.max);
  const double rtol = tolerance.rtol.value_or(default_tolerance(got.dtype).first);
  const double slack = tolerance.atol.value_or(default_tolerance(got.dtype).second) * std::max(1.0, largest);
  const auto allowed = [&](double value) { return rtol * std::fabs(value) + slack; };

  // The largest excess, and of equals the first.
  std::pair<double, std::int64_t> worst{0, 0};
  std::int64_t misses = 0;
  std::atomic<bool> all_are_neighbours = true;
  std::mutex mutex;
  parallel_for(want.elements(), element_grain, [&](std::int64_t first, std::int64_t end) {
    std::pair<double, std::int64_t> own_worst{0, 0};
    std::int64_t own_misses = 0;
    for (std::int64_t index = first; index < end; ++index) {
      const double wanted = want.at(index);
      const double share = excess(got.at(index), wanted, allowed(wanted));
      own_worst = std::max(own_worst, {share, -index});
      own_misses += share > 1 ? 1 : 0;
      if (share > 1 && !are_neighbours(got.dtype, got.at(index), wanted)) all_are_neighbours = false;
    }
    const std::lock_guard lock(mutex);
    worst = std::max(worst, own_worst);
    misses += own_misses;
  });

  Comparison result{name, "", worst.first,
                    largest > 0 && largest <= allowed(largest) && expected.nans + expected.infinities == 0};
  if (misses != 0) {
    const std::int64_t index = -worst.second;
    Extents position = unravel(index, want.shape);
    if (sample != nullptr) position[sample->axis] = sample->places[position[sample->axis]];
    result.failure =
        fmt::format("{} of {} elements differ; the worst, at {}, is {:.9g} against {:.9g}, with {:.3g} allowed", misses,
                    want.elements(), format_list(position), got.at(index), want.at(index),
                    std::isfinite(want.at(index)) ? allowed(want.at(index)) : 0);
    // Any wrong bool is a neighbour, and so is any error of one step. Only rare ones look like rounding.
    constexpr std::int64_t rarity = 100;
    if (all_are_neighbours && misses <= std::max<std::int64_t>(want.elements() / rarity, 1)) {
      result.failure +=
          fmt::format("; each is one step of {} away, like a value that fell the other way at a rounding boundary",
                      name_of(got.dtype));
    }
  }
  return result;
}

std::vector<Comparison> compare_all(const HostTensors& got, const HostTensors& want, const Tolerance& tolerance) {
  std::vector<Comparison> comparisons;
  for (const auto& [name, wanted] : want) {
    if (got.contains(name)) comparisons.push_back(compare(name, got.at(name), wanted, tolerance));
  }
  return comparisons;
}

}  // namespace normrun
