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

/// A product with at most this many rows takes as long as reading its weights.
constexpr int few_rows_limit = 32;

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

/// `drop_repeats` or `sum_repeats`, on contiguous tensors. It reads the indices, and then any values.
struct RepeatsCall {
  struct Sums {
    DType values;
    DType totals;
    /// The elements in one row.
    Size width;
  };

  DType index_dtype;
  Size count;
  /// An index names a row if it lies in [0, rows).
  Size rows;
  /// Nothing for `drop_repeats`.
  std::optional<Sums> sums{};
};

/// Work that is no region. Another library does it, or code of ours that is not generated.
struct LibraryCall {
  std::variant<Gemm, CollectiveCall, RepeatsCall> work;
  std::vector<int> reads;
  int write;
  std::vector<int> nodes;
};

/// What the library that multiplies matrices can do.
enum class GemmSupport {
  plain,  ///< float32 and float64, with an alpha. Only b may have 16 bits.
  fused,  ///< Also 16-bit operands and results, a bias or c, and an activation.
};

}  // namespace normrun
