#include "cpu/matmul.hpp"

#include <exception>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cpu/blas.hpp"
#include "cpu/conversions.hpp"
#include "cpu/few_rows.hpp"

namespace normrun::cpu {
namespace {

constexpr std::int64_t most_unpacked_rows = 8;
/// A packed a is read again for every few columns, and must stay in a core's L2 cache, or nearly so.
constexpr std::int64_t most_packing_floats = 1 << 19;
/// At a smaller depth, transposing y back costs more than packing a saves.
constexpr std::int64_t least_packed_depth = 96;
/// Multiply-adds, or elements that are converted, that are worth a thread.
constexpr std::int64_t work_per_thread = 1 << 15;
/// A panel of b is widened and then multiplied while it is still in the caches.
constexpr std::int64_t panel_elements = 1 << 20;
constexpr std::int64_t narrowest_panel = 256;
/// Threads share out y's columns in blocks of this many, which all tiles divide or nearly so.
constexpr std::int64_t column_block = 48;

enum class Method { few_rows, packed_rows, library };

Method method_for(const Gemm& product, SymbolValues sizes) {
  const std::int64_t rows = product.rows.value(sizes);
  const std::int64_t line = (product.b.transposed ? product.depth : product.columns).value(sizes);
  if (product.y.dtype != DType::float32 || product.a.transposed || line < shortest_line) return Method::library;
  if (product.b.transposed && rows > most_unpacked_rows && rows <= most_packed_rows && line >= least_packed_depth &&
      packing_floats(rows, line) <= most_packing_floats)
    return Method::packed_rows;
  // Where a cannot be packed, a library is faster with more than few rows.
  return rows <= few_rows_limit ? Method::few_rows : Method::library;
}

std::int64_t panel_columns(std::int64_t columns, std::int64_t depth) {
  return std::min(columns, std::max(panel_elements / std::max<std::int64_t>(depth, 1), narrowest_panel));
}

class Matmul final : public GemmRunner {
 public:
  Matmul(Gemm product, int threads) : product_(std::move(product)), threads_(threads) {
    load_matmul_library(product_.y.dtype);  // A missing library is reported before the first run.
  }

  void run(SymbolValues sizes, const GemmPointers& memory, void* /*stream*/) override {
    const std::int64_t batches = product_.batches.value(sizes);
    const DenseProduct first = at_batch(0, sizes, memory);
    if (batches == 0 || first.rows == 0 || first.columns == 0) return;
    const auto each = [&](std::int64_t batch) { return at_batch(batch, sizes, memory); };
    if (first.depth == 0) {
      for (std::int64_t batch = 0; batch < batches; ++batch) fill_with_zeros(each(batch));
    } else if (const Method method = method_for(product_, sizes); method != Method::library) {
      run_few_rows(batches, each, method == Method::packed_rows ? reinterpret_cast<float*>(memory.scratch) : nullptr);
    } else if (product_.b.dtype != product_.y.dtype) {
      for (std::int64_t batch = 0; batch < batches; ++batch) run_in_panels(each(batch), memory.scratch);
    } else {
      run_library(batches, each);
    }
  }

 private:
  DenseProduct at_batch(std::int64_t batch, SymbolValues sizes, const GemmPointers& memory) const {
    const auto offset = [&](const MatrixLayout& layout) {
      return bytes_of(layout.dtype, batch * layout.batch_stride.value(sizes));
    };
    const Gemm& product = product_;
    return {product.y.dtype,
            product.rows.value(sizes),
            product.columns.value(sizes),
            product.depth.value(sizes),
            product.epilogue.alpha,
            {memory.a + offset(product.a), product.a.leading.value(sizes), product.a.transposed},
            {memory.b + offset(product.b), product.b.leading.value(sizes), product.b.transposed},
            memory.y + offset(product.y),
            product.y.leading.value(sizes)};
  }

  /// The part of the product that gives these columns of y.
  DenseProduct columns_of(DenseProduct product, std::int64_t first, std::int64_t end) const {
    product.b.elements += bytes_of(product_.b.dtype, product.b.transposed ? first * product.b.leading : first);
    product.y += bytes_of(product.dtype, first);
    product.columns = end - first;
    return product;
  }

  int threads_for(std::int64_t work) const {
    return static_cast<int>(std::clamp<std::int64_t>(work / work_per_thread, 1, threads_));
  }

  static void fill_with_zeros(const DenseProduct& product) {
    for (std::int64_t row = 0; row < product.rows; ++row)
      std::fill_n(product.y + bytes_of(product.dtype, row * product.y_leading),
                  bytes_of(product.dtype, product.columns), std::byte{0});
  }

  /// Each thread takes an equal run of the blocks of columns in all batches.
  template <class Each>
  void run_few_rows(std::int64_t batches, const Each& each, float* scratch) const {
    const DenseProduct first = each(0);
    // The last block of a batch takes the odd columns too.
    const std::int64_t blocks = std::max<std::int64_t>(first.columns / column_block, 1);
    const auto threads = static_cast<int>(std::min<std::int64_t>(
        threads_for(saturating_product(batches * first.rows * first.columns, first.depth)), batches * blocks));
    const std::int64_t scratch_floats = round_up(packing_floats(first.rows, first.depth), shortest_line);
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (int thread = 0; thread < threads; ++thread) {
      const std::int64_t end = batches * blocks * (thread + 1) / threads;
      for (std::int64_t at = batches * blocks * thread / threads, stop = 0; at < end; at = stop) {
        stop = std::min(end, (at / blocks + 1) * blocks);
        const std::int64_t end_column = stop % blocks == 0 ? first.columns : stop % blocks * column_block;
        const DenseProduct part = columns_of(each(at / blocks), at % blocks * column_block, end_column);
        multiply_few_rows({reinterpret_cast<const float*>(part.a.elements), part.a.leading, part.b.elements,
                           part.b.leading, product_.b.dtype, part.b.transposed, reinterpret_cast<float*>(part.y),
                           part.y_leading, part.rows, part.columns, part.depth, static_cast<float>(part.alpha),
                           scratch != nullptr ? scratch + thread * scratch_floats : nullptr});
      }
    }
  }

  void run_in_panels(const DenseProduct& product, std::byte* scratch) const {
    const std::int64_t width = panel_columns(product.columns, product.depth);
    for (std::int64_t column = 0; column < product.columns; column += width) {
      DenseProduct panel = columns_of(product, column, std::min(column + width, product.columns));
      const std::int64_t lines = panel.b.transposed ? panel.columns : panel.depth;
      const std::int64_t length = panel.b.transposed ? panel.depth : panel.columns;
      const int threads = threads_for(lines * length);
#pragma omp parallel for num_threads(threads) if (threads > 1)
      for (std::int64_t line = 0; line < lines; ++line) {
        convert(product_.b.dtype, panel.b.elements + bytes_of(product_.b.dtype, line * panel.b.leading), DType::float32,
                reinterpret_cast<float*>(scratch) + line * length, length);
      }
      panel.b = {scratch, length, panel.b.transposed};
      multiply_by_library(panel, threads_);
    }
  }

  /// Threads take whole products while there is one for each, which needs no synchronization within a product.
  template <class Each>
  void run_library(std::int64_t batches, const Each& each) const {
    const std::int64_t apart = threads_ > 1 ? batches - batches % threads_ : 0;
    std::exception_ptr failure;
#pragma omp parallel for num_threads(threads_) if (apart != 0)
    for (std::int64_t batch = 0; batch < apart; ++batch) {
      try {
        multiply_by_library(each(batch), 1);
      } catch (...) {
#pragma omp critical
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
    for (std::int64_t batch = apart; batch < batches; ++batch) multiply_by_library(each(batch), threads_);
  }

  Gemm product_;
  int threads_;
};

}  // namespace

std::unique_ptr<GemmRunner> make_matmul(const Gemm& product, int threads) {
  return std::make_unique<Matmul>(product, threads);
}

std::int64_t matmul_scratch_bytes(const Gemm& product, SymbolValues largest, int threads) {
  // Smaller sizes of the symbols may take another method, so this serves all that they could take.
  const std::int64_t rows = product.rows.value(largest);
  const std::int64_t columns = product.columns.value(largest);
  const std::int64_t depth = product.depth.value(largest);
  std::int64_t floats = 0;
  if (product.y.dtype == DType::float32 && product.b.transposed && rows > most_unpacked_rows &&
      depth >= least_packed_depth) {
    const std::int64_t packers =
        std::min<std::int64_t>(threads, product.batches.value(largest) * divide_up(columns, column_block));
    floats = packers * round_up(std::min(packing_floats(std::min(rows, most_packed_rows), depth), most_packing_floats),
                                shortest_line);
  }
  const bool has_static_lines = (product.b.transposed ? product.depth : product.columns).is_static();
  if (product.b.dtype != product.y.dtype && (method_for(product, largest) == Method::library || !has_static_lines))
    floats = std::max(floats, std::min(columns * depth, std::max(panel_elements, narrowest_panel * depth)));
  return bytes_of(DType::float32, floats);
}

bool has_own_kernels(const Gemm& product, SymbolValues sizes) { return method_for(product, sizes) != Method::library; }

std::string describe_matmul(const Gemm& product, SymbolValues sizes) {
  constexpr std::array descriptions{"few rows, reading b once", "packed rows, reading b once", "by oneDNN or CBLAS"};
  return descriptions.at(static_cast<int>(method_for(product, sizes)));
}

}  // namespace normrun::cpu
