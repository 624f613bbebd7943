#include "ops/padding.hpp"

#include <algorithm>

#include "base/dtype.hpp"

namespace normrun {

Value padded(Value x, int axis, std::int64_t before, std::int64_t after, double number) {
  if (before == 0 && after == 0) return x;
  Builder& builder = x.builder();
  // In x's own dtype, the padding needs no conversion of x.
  const DType dtype = round_to(x.dtype(), number) == number ? x.dtype() : builder.precision();
  const auto filling = [&](std::int64_t count) {
    Shape shape = x.shape();
    shape[axis] = count;
    return builder.constant(number, shape, dtype);
  };
  const std::int64_t extent = x.shape()[axis].factor();
  const std::int64_t total = before + extent + after;
  const std::int64_t leading = std::clamp<std::int64_t>(before, 0, total);
  const std::int64_t start = std::clamp<std::int64_t>(-before, 0, extent);
  const std::int64_t kept = std::min(extent - start, total - leading);
  return builder.concat({filling(leading), builder.slice(x, axis, start, kept), filling(total - leading - kept)}, axis);
}

}  // namespace normrun
