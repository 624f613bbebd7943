#pragma once

#include <cstdint>
#include <normrun/dtype.hpp>

#include "base/shared_library.hpp"

/// The libraries that multiply matrices on the CPU. They are loaded when a graph has a matmul.
namespace normrun::cpu {

/// y = alpha * a @ b, with all three in float32 or all in float64. No size may be 0.
struct DenseProduct {
  struct Operand {
    const std::byte* elements;
    std::int64_t leading;
    bool transposed;
  };

  DType dtype;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  double alpha;
  Operand a;
  Operand b;
  std::byte* y;
  std::int64_t y_leading;
};

/// Loads the library for this dtype, or fails with advice.
void load_matmul_library(DType dtype);
void multiply_by_library(const DenseProduct& product, int threads);

/// Each says which kernels it has picked for this processor.
LibraryInfo onednn_library();
LibraryInfo blas_library();

}  // namespace normrun::cpu
