#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace normrun {

/// How large a tensor's elements are. An element that is small because its terms cancelled carries the rounding error
/// of its larger peers, so errors are measured against the peers' size. A mask's fill value or an outlier is no peer.
class Magnitudes {
 public:
  Magnitudes(std::int64_t count, const std::function<double(std::int64_t)>& element);

  /// The size of the peers of an element with this finite value. It is at least the value's own magnitude.
  double around(double value) const;

 private:
  /// Indexed by the exponent field of a float64.
  std::vector<double> peers_;
};

}  // namespace normrun
