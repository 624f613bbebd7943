#include "cpu/blas.hpp"

#include <mutex>

#include "base/error.hpp"
#include "base/shared_library.hpp"

namespace normrun::cpu {
namespace {

// CBLAS fixes these numbers, so no header is needed.
constexpr int row_major = 101;
constexpr int as_it_is = 111;
constexpr int transposed = 112;

template <class T>
using CblasGemm = SharedFunction<void(int, int, int, int, int, int, T, const T*, int, const T*, int, T, T*, int)>;

struct Blas {
  SharedLibrary library{"OpenBLAS",
                        {"libopenblas.so.0", "libcblas.so.3", "libblas.so.3"},
                        "matmul on the cpu device needs it (on Debian and Ubuntu: libopenblas0)"};
  CblasGemm<float> single{library, "cblas_sgemm"};
  CblasGemm<double> precise{library, "cblas_dgemm"};
  /// OpenBLAS alone has these.
  bool has_threads = library.has("openblas_set_num_threads");
  int (*get_threads)() = has_threads ? library.get<int()>("openblas_get_num_threads") : nullptr;
  void (*set_threads)(int) = has_threads ? library.get<void(int)>("openblas_set_num_threads") : nullptr;
};

const Blas& blas() {
  static const Blas instance;
  return instance;
}

/// OpenBLAS has one thread count for the whole process. It is lowered only while products run, and the last of them
/// restores it.
class BlasThreadLimit {
 public:
  explicit BlasThreadLimit(int threads) {
    const std::lock_guard lock(mutex);
    ++running;
    if (!blas().has_threads || blas().get_threads() <= threads) return;
    if (!original) original = blas().get_threads();
    blas().set_threads(threads);
  }
  BlasThreadLimit(const BlasThreadLimit&) = delete;
  BlasThreadLimit& operator=(const BlasThreadLimit&) = delete;
  ~BlasThreadLimit() {
    const std::lock_guard lock(mutex);
    if (--running == 0 && original) blas().set_threads(*std::exchange(original, std::nullopt));
  }

 private:
  static inline std::mutex mutex;
  static inline int running = 0;
  static inline std::optional<int> original;
};

class BlasGemm final : public GemmRunner {
 public:
  BlasGemm(Gemm product, int threads) : product_(std::move(product)), threads_(threads) {
    blas();  // A missing library is reported before the first run.
  }

  void run(SymbolValues sizes, const GemmPointers& memory, void* /*stream*/) override {
    const BlasThreadLimit limit(threads_);
    product_.y.dtype == DType::float64 ? mul(blas().precise, double{}, sizes, memory)
                                       : mul(blas().single, float{}, sizes, memory);
  }

 private:
  template <class T>
  void mul(const CblasGemm<T>& cblas_gemm, T zero, SymbolValues sizes, const GemmPointers& memory) const {
    const auto number = [&](const Size& size) {
      if (size.value(sizes) > INT32_MAX)
        refuse("matmul", "a size or stride of {} is over the CPU's limit of 2^31 - 1", size.value(sizes));
      return static_cast<int>(size.value(sizes));
    };
    const Gemm& product = product_;
    for (std::int64_t batch = 0; batch < product.batches.value(sizes); ++batch) {
      const auto start = [&](const MatrixLayout& matrices) { return batch * matrices.batch_stride.value(sizes); };
      cblas_gemm(row_major, product.a.transposed ? transposed : as_it_is, product.b.transposed ? transposed : as_it_is,
                 number(product.rows), number(product.columns), number(product.depth),
                 static_cast<T>(product.epilogue.alpha), reinterpret_cast<const T*>(memory.a) + start(product.a),
                 number(product.a.leading), reinterpret_cast<const T*>(memory.b) + start(product.b),
                 number(product.b.leading), zero, reinterpret_cast<T*>(memory.y) + start(product.y),
                 number(product.y.leading));
    }
  }

  Gemm product_;
  int threads_;
};

}  // namespace

std::unique_ptr<GemmRunner> make_blas_gemm(const Gemm& product, int threads) {
  return std::make_unique<BlasGemm>(product, threads);
}

}  // namespace normrun::cpu
