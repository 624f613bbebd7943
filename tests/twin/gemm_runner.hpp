#pragma once

#include "backend/gemm_runner.hpp"
#include "base/dtype.hpp"

namespace twin {

/// Stands in for cuBLASLt, so that strides and epilogues are checked without a GPU.
class PlainMultiplier final : public normrun::GemmRunner {
 public:
  explicit PlainMultiplier(normrun::Gemm gemm) : gemm_(std::move(gemm)) {}

  void run(normrun::SymbolValues sizes, const normrun::GemmPointers& memory, void* /*stream*/) override {
    using namespace normrun;
    const std::int64_t rows = gemm_.rows.value(sizes);
    const std::int64_t columns = gemm_.columns.value(sizes);
    for (std::int64_t index = 0; index < gemm_.batches.value(sizes) * rows * columns; ++index) {
      const auto offset = [&](const MatrixLayout& matrices, std::int64_t row, std::int64_t column) {
        if (matrices.transposed) std::swap(row, column);
        return index / columns / rows * matrices.batch_stride.value(sizes) + row * matrices.leading.value(sizes) +
               column;
      };
      const std::int64_t row = index / columns % rows;
      const std::int64_t column = index % columns;
      double sum = 0;
      for (std::int64_t step = 0; step < gemm_.depth.value(sizes); ++step) {
        sum += load_element(gemm_.a.dtype, memory.a, offset(gemm_.a, row, step)) *
               load_element(gemm_.b.dtype, memory.b, offset(gemm_.b, step, column));
      }
      const Epilogue& epilogue = gemm_.epilogue;
      sum *= epilogue.alpha;
      if (epilogue.has_bias) sum += load_element(gemm_.y.dtype, memory.addend, column);
      if (gemm_.c) sum += epilogue.beta * load_element(gemm_.y.dtype, memory.addend, offset(*gemm_.c, row, column));
      if (epilogue.activation == Epilogue::Activation::relu) sum = apply(Pointwise::max, sum, 0);
      if (epilogue.activation == Epilogue::Activation::gelu)
        sum *= apply(Pointwise::sigmoid, sum * (sum * sum * gelu_cubic + gelu_linear));
      store_element(gemm_.y.dtype, memory.y, offset(gemm_.y, row, column), sum);
    }
  }

 private:
  normrun::Gemm gemm_;
};

}  // namespace twin
