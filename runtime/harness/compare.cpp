#include "harness/compare.hpp"

#include <spdlog/fmt/fmt.h>

#include <cmath>
#include <mutex>

#include "base/algorithms.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "harness/summary.hpp"

namespace normrun {
namespace {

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

std::string element_text(const HostTensor& tensor, std::int64_t index) {
  return is_integer(tensor.dtype) ? std::to_string(tensor.exactly_at(index).integer())
                                  : fmt::format("{:.9g}", tensor.at(index));
}

struct Tally {
  /// The largest excess and its negated index, so that the first of equals wins.
  std::pair<double, std::int64_t> worst{0, 0};
  std::int64_t misses = 0;
  std::int64_t excused = 0;
  bool all_are_neighbours = true;

  void add(const Tally& other) {
    worst = std::max(worst, other.worst);
    misses += other.misses;
    excused += other.excused;
    all_are_neighbours = all_are_neighbours && other.all_are_neighbours;
  }
};

Tally tally_element(const HostTensor& got, const HostTensor& want, std::int64_t index, const Allowance& allowance,
                    const Excuse& excuse) {
  double share = allowance.excess(got.at(index), want.at(index));
  if (is_integer(got.dtype) && got.exactly_at(index) != want.exactly_at(index)) share = HUGE_VAL;
  if (share <= 1) return {.worst = {share, -index}};
  if (excuse && excuse(index)) return {.excused = 1};
  return {{share, -index}, 1, 0, are_neighbours(got.dtype, got.at(index), want.at(index))};
}

}  // namespace

Allowance::Allowance(DType dtype, const HostTensor& want, const Tolerance& tolerance)
    : rtol_(is_integer(dtype) ? 0 : tolerance.rtol.value_or(default_tolerance(dtype).first)),
      atol_(is_integer(dtype) ? 0 : tolerance.atol.value_or(default_tolerance(dtype).second)),
      magnitudes_(want.elements(), [&](std::int64_t index) { return want.at(index); }) {}

double Allowance::at(double wanted) const {
  return std::isfinite(wanted) ? rtol_ * std::fabs(wanted) + atol_ * std::max(1.0, magnitudes_.around(wanted)) : 0;
}

double Allowance::excess(double got, double wanted) const {
  if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return 0;
  if (!std::isfinite(got) || !std::isfinite(wanted)) return HUGE_VAL;
  const double error = std::fabs(got - wanted);
  const double allowed = at(wanted);
  return error <= allowed ? error / allowed : std::max(error / allowed, std::nextafter(1.0, 2.0));
}

Comparison compare(const std::string& name, const HostTensor& got, const HostTensor& want, const Tolerance& tolerance,
                   const Sample* sample, const Excuse& excuse) {
  if (got.shape != want.shape)
    return {name, fmt::format("its shape is {}, and {} was expected", format_list(got.shape), format_list(want.shape)),
            HUGE_VAL};
  const Allowance allowance(got.dtype, want, tolerance);
  Tally tally;
  std::mutex mutex;
  parallel_for(want.elements(), element_grain, [&](std::int64_t first, std::int64_t end) {
    Tally own;
    for (std::int64_t index = first; index < end; ++index) own.add(tally_element(got, want, index, allowance, excuse));
    const std::lock_guard lock(mutex);
    tally.add(own);
  });

  const Summary expected = summarize(want);
  const double largest = std::max(-expected.min, expected.max);
  Comparison result{
      .name = name,
      .worst = tally.worst.first,
      .zeros_would_pass = largest > 0 && largest <= allowance.at(largest) && expected.nans + expected.infinities == 0,
      .nans = expected.nans,
      .numbers = want.elements() - expected.nans,
      .excused = tally.excused};
  if (tally.misses == 0) return result;
  const std::int64_t index = -tally.worst.second;
  Extents position = unravel(index, want.shape);
  if (sample != nullptr) position[sample->axis] = sample->places[position[sample->axis]];
  result.failure = fmt::format("{} of {} elements differ; the worst, at {}, is {} against {}, with {:.3g} allowed",
                               tally.misses, want.elements(), format_list(position), element_text(got, index),
                               element_text(want, index), allowance.at(want.at(index)));
  // Any wrong bool is a neighbour, and so is any error of one step. Only rare ones look like a threshold's doing.
  constexpr std::int64_t rarity = 100;
  if (tally.all_are_neighbours && tally.misses <= std::max<std::int64_t>(want.elements() / rarity, 1))
    result.failure += fmt::format("; each is one step of {} away", name_of(got.dtype));
  return result;
}

std::vector<Comparison> compare_all(const HostTensors& got, const HostTensors& want, const Tolerance& tolerance) {
  return map_to_vector(want, [&](const auto& wanted) {
    const auto& [name, tensor] = wanted;
    return got.contains(name) ? compare(name, got.at(name), tensor, tolerance)
                              : Comparison{name, "no output has this name", HUGE_VAL};
  });
}

}  // namespace normrun
