#include "harness/summary.hpp"

#include <cmath>

#include "base/algorithms.hpp"
#include "base/parallel.hpp"

namespace normrun {
namespace {

/// Sums are of distances from one of the values, so that a large mean does not swamp the deviation.
struct Piece {
  double min = HUGE_VAL;
  double max = -HUGE_VAL;
  double pivot = 0;
  double count = 0;
  double sum = 0;
  double squares = 0;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;

  void add(double value) {
    if (!std::isfinite(value)) {
      ++(std::isnan(value) ? nans : infinities);
      return;
    }
    if (count++ == 0) pivot = value;
    min = std::min(min, value);
    max = std::max(max, value);
    sum += value - pivot;
    squares += (value - pivot) * (value - pivot);
  }
};

}  // namespace

Summary summarize(const HostTensor& tensor) {
  std::vector<Piece> pieces(divide_up(tensor.elements(), element_grain));
  parallel_for(tensor.elements(), element_grain, [&](std::int64_t first, std::int64_t end) {
    Piece piece;
    for (std::int64_t index = first; index < end; ++index) piece.add(tensor.at(index));
    pieces[first / element_grain] = piece;
  });
  Summary summary;
  double count = 0;
  double squares = 0;
  for (const Piece& piece : pieces) {
    summary.nans += piece.nans;
    summary.infinities += piece.infinities;
    if (piece.count == 0) continue;
    summary.min = count == 0 ? piece.min : std::min(summary.min, piece.min);
    summary.max = count == 0 ? piece.max : std::max(summary.max, piece.max);
    const double gap = piece.pivot + piece.sum / piece.count - summary.mean;
    const double share = piece.count / (count + piece.count);
    squares += piece.squares - piece.sum * piece.sum / piece.count + gap * (count * share) * gap;
    summary.mean += gap * share;
    count += piece.count;
  }
  summary.deviation = count == 0 ? 0 : std::sqrt(std::max(squares, 0.0) / count);
  return summary;
}

}  // namespace normrun
