#pragma once

#include <optional>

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
};

/// The places along one axis that were taken from a larger tensor.
struct Sample {
  int axis;
  Extents places;
};

/// Each element must have |got - want| <= rtol * |want| + atol * max(1, the largest finite |want|).
/// NaN and infinities must match.
Comparison compare(const std::string& name, const HostTensor& got, const HostTensor& want, const Tolerance& tolerance,
                   const Sample* sample = nullptr);

/// One comparison for each tensor of `want` that `got` has too.
std::vector<Comparison> compare_all(const HostTensors& got, const HostTensors& want, const Tolerance& tolerance);

}  // namespace normrun
