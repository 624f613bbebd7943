#include "io/host_tensor.hpp"

#include <atomic>
#include <cmath>
#include <cstring>

#include "base/blocked_layout.hpp"
#include "base/strided.hpp"
#include "cpu/conversions.hpp"

namespace normrun {

namespace {

std::int64_t place_of(std::int64_t offset, const Extents& shape, const Arrangement& arrangement) {
  return arrangement.blocked ? blocked_offset(offset, round_up(shape.back(), blocked_columns)) : offset;
}

void scatter_from(const HostTensor& from, std::int64_t first, bool column_major, const Extents& shape, std::byte* to,
                  const Arrangement& arrangement) {
  const auto ordered = [&](const Extents& list) { return column_major ? Extents(list.rbegin(), list.rend()) : list; };
  const Extents strides = ordered(arrangement.strides);
  if (from.elements() != 0 && !arrangement.blocked && strides == contiguous_strides(ordered(shape))) {
    std::memcpy(to + bytes_of(from.dtype, first), from.bytes.data(), from.bytes.size());
    return;
  }
  // Where an input's elements overlap, the last must win on every run.
  const bool is_dense = span_of(shape, arrangement.strides) == element_count(shape) && !contains(strides, 0);
  parallel_for(from.elements(), is_dense ? element_grain : most_elements, [&](std::int64_t start, std::int64_t end) {
    walk_strided<1>(ordered(shape), {strides}, first + start, first + end, [&](std::int64_t index, const auto& at) {
      copy_element(from.dtype, to, place_of(at[0], shape, arrangement), from.bytes.data(), index - first);
    });
  });
}

}  // namespace

HostTensor converted(const HostTensor& tensor, DType dtype, bool* lossy) {
  if (tensor.dtype == dtype) return tensor;
  HostTensor result(dtype, tensor.shape);
  // Widening a checkpoint's 16-bit weights loses nothing, so it needs no check of each element.
  if (dtype == DType::float32 && (tensor.dtype == DType::float16 || tensor.dtype == DType::bfloat16)) {
    cpu::convert(tensor.dtype, tensor.bytes.data(), dtype, result.bytes.data(), tensor.elements());
    return result;
  }
  std::atomic<bool> changed = false;
  parallel_for(tensor.elements(), element_grain, [&](std::int64_t first, std::int64_t end) {
    bool same = true;
    for (std::int64_t index = first; index < end; ++index) {
      const Number value = tensor.exactly_at(index);
      result.set(index, value);
      same = same && (result.exactly_at(index) == value || (std::isnan(value.real()) && is_float(dtype)));
    }
    if (!same) changed = true;
  });
  if (lossy != nullptr && changed) *lossy = true;
  return result;
}

void scatter(const HostTensor& from, std::byte* to, const Arrangement& arrangement) {
  scatter_from(from, 0, false, from.shape, to, arrangement);
}

void scatter(const TensorPiece& from, const Extents& shape, std::byte* to, const Arrangement& arrangement) {
  scatter_from(from.values, from.first, from.column_major, shape, to, arrangement);
}

void gather(HostTensor& to, const std::byte* from, const Arrangement& arrangement) {
  for_each_strided<1>(to.shape, {arrangement.strides}, [&](std::int64_t index, const auto& at) {
    copy_element(to.dtype, to.bytes.data(), index, from, place_of(at[0], to.shape, arrangement));
  });
}

}  // namespace normrun
