#pragma once

#include "cpu/tiling.hpp"

namespace normrun::cpu {

struct BoundGuard {
  Extents strides;
  std::int64_t offset = 0;
  std::int64_t extent = 0;
  /// For a lookup.
  const std::byte* table = nullptr;
  std::int64_t stride = 0;
  std::int64_t unit = 1;
  std::int64_t period = 0;
};

/// An access with this run's address and strides.
struct BoundTensor {
  const Access* access;
  /// The buffer's start.
  std::byte* memory = nullptr;
  Extents strides;
  std::int64_t offset = 0;
  std::vector<BoundGuard> guards{};
  /// From `offset` to the last element.
  std::int64_t bytes = 0;
  bool non_temporal = false;
};

/// A region with this run's extents and tensors.
struct BoundRegion {
  const TileProgram& program;
  const Tiling& tiling;
  Extents extents{};
  /// By term, its access and its alternatives.
  std::vector<std::vector<BoundTensor>> loads{};
  std::vector<BoundTensor> stores{};
};

}  // namespace normrun::cpu
