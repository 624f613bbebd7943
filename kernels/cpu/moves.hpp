// Vectorized copies between a tensor and a slot.
#pragma once

#include <cstddef>
#include <cstdint>

namespace normrun::cpu {

/// Copies `count` bytes at any alignment, and keeps all whole cache lines of `to` out of the caches.
void copy_non_temporal(const std::byte* from, std::byte* to, std::int64_t count);

/// Copies elements of 1, 2, 4 or 8 bytes. Steps are in elements.
void copy_strided(const std::byte* from, std::int64_t from_step, std::byte* to, std::int64_t to_step,
                  std::int64_t count, int element_bytes);

/// `from` has `rows` rows of `columns` elements, and `to` gets `columns` rows. The strides of rows are in bytes.
struct Transposition {
  const std::byte* from;
  std::int64_t from_stride;
  std::byte* to;
  std::int64_t to_stride;
  std::int64_t rows;
  std::int64_t columns;
};

/// Takes elements of 1, 2, 4 or 8 bytes.
void transpose(const Transposition& work, int element_bytes);

}  // namespace normrun::cpu
