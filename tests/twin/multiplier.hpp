#pragma once

#include "base/dtype.hpp"
#include "device/multiplier.hpp"

namespace twin {

/// Stands in for cuBLASLt, so that strides and epilogues are checked without a GPU.
class PlainMultiplier final : public normrun::Multiplier {
 public:
  explicit PlainMultiplier(normrun::Product product) : product_(std::move(product)) {}

  void run(normrun::SymbolValues sizes, const normrun::ProductMemory& memory, void* /*stream*/) override {
    using namespace normrun;
    const std::int64_t rows = product_.rows.value(sizes);
    const std::int64_t columns = product_.columns.value(sizes);
    for (std::int64_t index = 0; index < product_.batches.value(sizes) * rows * columns; ++index) {
      const auto offset = [&](const Matrices& matrices, std::int64_t row, std::int64_t column) {
        if (matrices.transposed) std::swap(row, column);
        return index / columns / rows * matrices.batch_stride.value(sizes) + row * matrices.leading.value(sizes) +
               column;
      };
      const std::int64_t row = index / columns % rows;
      const std::int64_t column = index % columns;
      double sum = 0;
      for (std::int64_t step = 0; step < product_.depth.value(sizes); ++step) {
        sum += load_element(product_.a.dtype, memory.a, offset(product_.a, row, step)) *
               load_element(product_.b.dtype, memory.b, offset(product_.b, step, column));
      }
      const Epilogue& epilogue = product_.epilogue;
      sum *= epilogue.alpha;
      if (epilogue.has_bias) sum += load_element(product_.y.dtype, memory.addend, column);
      if (product_.c)
        sum += epilogue.beta * load_element(product_.y.dtype, memory.addend, offset(*product_.c, row, column));
      if (epilogue.activation == Epilogue::Activation::relu) sum = apply(Function::max, sum, 0);
      if (epilogue.activation == Epilogue::Activation::gelu)
        sum *= apply(Function::sigmoid, sum * (sum * sum * gelu_cubic + gelu_linear));
      store_element(product_.y.dtype, memory.y, offset(product_.y, row, column), sum);
    }
  }

 private:
  normrun::Product product_;
};

}  // namespace twin
