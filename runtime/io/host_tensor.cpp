#include "io/host_tensor.hpp"

#include <atomic>
#include <cmath>
#include <cstring>

#include "base/strided.hpp"

namespace normrun {

namespace {

void scatter_from(const HostTensor& from, std::int64_t first, const Extents& shape, std::byte* to,
                  const Extents& strides) {
  const std::int64_t size = bytes_of(from.dtype);
  if (from.elements() != 0 && strides == contiguous_strides(shape)) {
    std::memcpy(to + first * size, from.bytes.data(), from.bytes.size());
    return;
  }
  // Where an input's elements overlap, the last must win on every run.
  const bool is_dense = span_of(shape, strides) == element_count(shape) && !contains(strides, 0);
  parallel_for(from.elements(), is_dense ? element_grain : most_elements, [&](std::int64_t start, std::int64_t end) {
    walk_strided<1>(shape, {strides}, first + start, first + end, [&](std::int64_t index, const auto& at) {
      std::memcpy(to + at[0] * size, &from.bytes[(index - first) * size], size);
    });
  });
}

}  // namespace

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
  if (lossy != nullptr && changed) *lossy = true;
  return result;
}

void scatter(const HostTensor& from, std::byte* to, const Extents& strides) {
  scatter_from(from, 0, from.shape, to, strides);
}

void scatter(const TensorPiece& from, const Extents& shape, std::byte* to, const Extents& strides) {
  const auto ordered = [&](const Extents& list) {
    return from.column_major ? Extents(list.rbegin(), list.rend()) : list;
  };
  scatter_from(from.values, from.first, ordered(shape), to, ordered(strides));
}

void gather(HostTensor& to, const std::byte* from, const Extents& strides) {
  const std::int64_t size = bytes_of(to.dtype);
  for_each_strided<1>(to.shape, {strides}, [&](std::int64_t index, const auto& at) {
    std::memcpy(&to.bytes[index * size], from + at[0] * size, size);
  });
}

}  // namespace normrun
