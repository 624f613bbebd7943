#pragma once

#include <optional>

#include "harness/magnitudes.hpp"
#include "io/host_tensor.hpp"

namespace normrun {

/// What is left out follows from the dtype.
struct Tolerance {
  std::optional<double> rtol{};
  std::optional<double> atol{};
};

struct Comparison {
  std::string name;
  /// Empty if it passed. Otherwise the worst element, with both values and what was allowed.
  std::string failure{};
  /// The worst error as a share of what is allowed.
  double worst = 0;
  /// The expected values are so small that zeros would pass too.
  bool zeros_would_pass = false;
  /// Which part was compared, if not all.
  std::string sample{};
  /// How many of the expected elements are NaN, and how many are not.
  std::int64_t nans = 0;
  std::int64_t numbers = 0;
  /// How many elements miss the tolerance only because a declared rounding fell the other way.
  std::int64_t excused = 0;
};

/// The places along one axis that were taken from a larger tensor.
struct Sample {
  int axis;
  Extents places;
};

/// The error that each element may have: rtol * |want| + atol * max(1, the size of its peers in `want`).
/// int32 and int64 may have none.
class Allowance {
 public:
  /// `dtype` is the result's.
  Allowance(DType dtype, const HostTensor& want, const Tolerance& tolerance);

  double at(double wanted) const;
  /// The error over what is allowed, so more than 1 fails. NaN and infinities must match.
  double excess(double got, double wanted) const;

 private:
  double rtol_;
  double atol_;
  Magnitudes magnitudes_;
};

/// Says whether the element with this index passes although it misses the tolerance. Threads call it at once.
using Excuse = std::function<bool(std::int64_t)>;

Comparison compare(const std::string& name, const HostTensor& got, const HostTensor& want, const Tolerance& tolerance,
                   const Sample* sample = nullptr, const Excuse& excuse = {});

/// One comparison for each tensor of `want`. A tensor that `got` lacks fails.
std::vector<Comparison> compare_all(const HostTensors& got, const HostTensors& want, const Tolerance& tolerance);

}  // namespace normrun
