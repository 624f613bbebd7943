#pragma once

#include "io/host_tensor.hpp"

namespace normrun {

/// The first four are of the finite elements, and 0 if there are none.
struct Summary {
  double min = 0;
  double max = 0;
  double mean = 0;
  double deviation = 0;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;
};

Summary summarize(const HostTensor& tensor);

}  // namespace normrun
