#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "program/program.hpp"

namespace normrun {

/// A strided batch of matrices, as BLAS takes them.
struct MatrixLayout {
  DType dtype;
  /// The stride between rows or, if `transposed`, between columns. The other stride is 1.
  Size leading;
  bool transposed = false;
  Size batch_stride = 0;
};

/// y = activation(alpha * a @ b + bias or beta * c). It reads a, b, and then the bias or c.
struct Gemm {
  Size batches;
  Size rows;
  Size columns;
  Size depth;
  MatrixLayout a;
  MatrixLayout b;
  MatrixLayout y;
  std::optional<MatrixLayout> c{};
  Epilogue epilogue{};
};

/// A collective on contiguous elements.
struct CollectiveCall {
  Collective collective;
  DType dtype;
  /// Of this rank.
  Size elements;
};

/// Work that another library does.
struct LibraryCall {
  std::variant<Gemm, CollectiveCall> work;
  std::vector<int> reads;
  int write;
  std::vector<int> nodes;
};

/// What the library that multiplies matrices can do.
enum class GemmSupport {
  plain,  ///< float32 and float64, with an alpha.
  fused,  ///< Also 16-bit operands and results, a bias or c, and an activation.
};

}  // namespace normrun
