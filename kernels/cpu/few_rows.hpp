// Matrix products with few rows. They take as long as reading b once, so b is neither packed nor widened in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <normrun/dtype.hpp>

namespace normrun::cpu {

/// y = alpha * a @ b, in which b is float32, float16 or bfloat16. Strides are between lines, in elements.
struct FewRows {
  const float* a;
  std::int64_t a_stride;
  const std::byte* b;
  std::int64_t b_stride;
  DType b_dtype;
  /// b's lines are its columns, as in weights of shape [out, in].
  bool b_transposed;
  float* y;
  std::int64_t y_stride;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  float alpha;
  /// With `packing_floats` of these, a is packed first. That is faster from about 10 rows on, and needs a transposed b.
  float* scratch;
};

constexpr std::int64_t most_packed_rows = 256;
/// The lines of b in one tile, where a is packed.
constexpr int packed_lines = 6;

/// b's lines must fill a vector of any instruction set.
constexpr std::int64_t shortest_line = 16;

constexpr std::int64_t packing_floats(std::int64_t rows, std::int64_t depth) {
  return ((rows + shortest_line - 1) / shortest_line * shortest_line + packed_lines) * depth;
}

/// Each element of y has the same bits however many columns there are, so threads may share them out.
void multiply_few_rows(const FewRows& product);

}  // namespace normrun::cpu
