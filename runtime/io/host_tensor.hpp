#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/number.hpp"
#include "base/size.hpp"

namespace normrun {

/// A tensor in this machine's memory: contiguous, in logical order.
struct HostTensor {
  HostTensor(DType type, Extents extents)
      : dtype(type), shape(std::move(extents)), bytes(bytes_of(dtype, elements())) {}

  std::int64_t elements() const { return element_count(shape); }
  double at(std::int64_t index) const { return load_element(dtype, bytes.data(), index); }
  /// The element with all its bits, where `at` rounds an int64 past 2^53.
  Number exactly_at(std::int64_t index) const { return load_number(dtype, bytes.data(), index); }
  void set(std::int64_t index, const Number& value) { store_number(dtype, bytes.data(), index, value); }
  std::string_view view() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

  DType dtype;
  Extents shape;
  std::vector<std::byte> bytes;
};

using HostTensors = std::map<std::string, HostTensor>;

/// A tensor's elements from `first` on, counted in logical order or, if `column_major`, with the first axis fastest.
struct TensorPiece {
  HostTensor values;
  std::int64_t first = 0;
  bool column_major = false;
};
using TakePiece = std::function<void(const TensorPiece&)>;

/// `lossy`, if given, is set where some value changes.
HostTensor converted(const HostTensor& tensor, DType dtype, bool* lossy = nullptr);

/// Where a tensor's elements lie in memory.
struct Arrangement {
  // NOLINTNEXTLINE(google-explicit-constructor): strides alone are an arrangement.
  Arrangement(Extents steps, bool is_blocked = false) : strides(std::move(steps)), blocked(is_blocked) {}

  bool is_contiguous(const Extents& shape) const { return !blocked && strides == contiguous_strides(shape); }

  Extents strides;
  bool blocked;
};

/// Copies between a tensor and memory that holds the same elements in another arrangement.
void scatter(const HostTensor& from, std::byte* to, const Arrangement& arrangement);
void scatter(const TensorPiece& from, const Extents& shape, std::byte* to, const Arrangement& arrangement);
void gather(HostTensor& to, const std::byte* from, const Arrangement& arrangement);

}  // namespace normrun
