#include "io/host_tensor.hpp"

#include <atomic>
#include <cmath>
#include <cstring>

#include "base/strided.hpp"

namespace normrun {

HostTensor converted(const HostTensor& tensor, DType dtype, bool* lossy) {
  HostTensor result(dtype, tensor.shape);
  std::atomic<bool> changed = false;
  parallel_for(tensor.elements(), element_grain, [&](std::int64_t first, std::int64_t end) {
    bool same = true;
    for (std::int64_t index = first; index < end; ++index) {
      const double value = tensor.at(index);
      result.set(index, value);
      same = same && (result.at(index) == value || (std::isnan(value) && is_float(dtype)));
    }
    if (!same) changed = true;
  });
  if (lossy != nullptr) *lossy = changed;
  return result;
}

void scatter(const HostTensor& from, std::byte* to, const Extents& strides) {
  const std::int64_t size = bytes_of(from.dtype);
  const auto copy = [&](std::int64_t index, const auto& at) {
    std::memcpy(to + at[0] * size, &from.bytes[index * size], size);
  };
  // Where an input's elements overlap, the last must win on every run.
  if (span_of(from.shape, strides) == from.elements() && !contains(strides, 0))
    return for_each_strided<1>(from.shape, {strides}, copy);
  walk_strided<1>(from.shape, {strides}, 0, from.elements(), copy);
}

void gather(HostTensor& to, const std::byte* from, const Extents& strides) {
  const std::int64_t size = bytes_of(to.dtype);
  for_each_strided<1>(to.shape, {strides}, [&](std::int64_t index, const auto& at) {
    std::memcpy(&to.bytes[index * size], from + at[0] * size, size);
  });
}

}  // namespace normrun
