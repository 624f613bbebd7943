#include "cpu/blas.hpp"

#include <mutex>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/python_packages.hpp"

namespace normrun::cpu {
namespace {

// CBLAS fixes these numbers, so no header is needed.
constexpr int row_major = 101;
constexpr int as_it_is = 111;
constexpr int transposed = 112;

template <class T, class Index>
using CblasGemm = void(int, int, int, Index, Index, Index, T, const T*, Index, const T*, Index, T, T*, Index);

/// The system's comes first. NumPy's wheels hold an OpenBLAS too, which serves a wheel on a bare machine.
std::vector<std::string> blas_files() {
  std::vector<std::string> files{"libopenblas.so.0"};
  for (const char* prefix : {"libscipy_openblas64_", "libopenblas64_"})
    append_all(files, python_package_files("numpy.libs", prefix));
  files.insert(files.end(), {"libcblas.so.3", "libblas.so.3"});
  return files;
}

struct Blas {
  SharedLibrary library{"OpenBLAS", blas_files(),
                        "matmul on the cpu device needs it (on Debian and Ubuntu: libopenblas0)"};
  /// NumPy's has 64-bit indices, and names that say so.
  std::string prefix = library.has("scipy_cblas_sgemm64_") ? "scipy_" : "";
  bool is_wide = !library.has("cblas_sgemm") && library.has((prefix + "cblas_sgemm64_").c_str());
  std::string name(const char* plain) const { return prefix + plain + (is_wide ? "64_" : ""); }

  void* single = library.get<void>(name("cblas_sgemm").c_str());
  void* precise = library.get<void>(name("cblas_dgemm").c_str());
  /// OpenBLAS alone has these.
  int (*get_threads)() = library.find<int()>(name("openblas_get_num_threads").c_str());
  void (*set_threads)(int) = library.find<void(int)>(name("openblas_set_num_threads").c_str());
  const char* (*get_config)() = library.find<const char*()>(name("openblas_get_config").c_str());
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
    if (blas().set_threads == nullptr || blas().get_threads() <= threads) return;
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
    blas().is_wide ? mul_with<std::int64_t>(sizes, memory) : mul_with<int>(sizes, memory);
  }

 private:
  template <class Index>
  void mul_with(SymbolValues sizes, const GemmPointers& memory) const {
    product_.y.dtype == DType::float64 ? mul<double, Index>(blas().precise, sizes, memory)
                                       : mul<float, Index>(blas().single, sizes, memory);
  }

  template <class T, class Index>
  void mul(void* function, SymbolValues sizes, const GemmPointers& memory) const {
    const auto cblas_gemm = reinterpret_cast<CblasGemm<T, Index>*>(function);
    const auto number = [&](const Size& size) {
      if (size.value(sizes) > INT32_MAX)
        refuse("matmul", "a size or stride of {} is over the CPU's limit of 2^31 - 1", size.value(sizes));
      return static_cast<Index>(size.value(sizes));
    };
    const Gemm& product = product_;
    for (std::int64_t batch = 0; batch < product.batches.value(sizes); ++batch) {
      const auto start = [&](const MatrixLayout& matrices) { return batch * matrices.batch_stride.value(sizes); };
      cblas_gemm(row_major, product.a.transposed ? transposed : as_it_is, product.b.transposed ? transposed : as_it_is,
                 number(product.rows), number(product.columns), number(product.depth),
                 static_cast<T>(product.epilogue.alpha), reinterpret_cast<const T*>(memory.a) + start(product.a),
                 number(product.a.leading), reinterpret_cast<const T*>(memory.b) + start(product.b),
                 number(product.b.leading), T{0}, reinterpret_cast<T*>(memory.y) + start(product.y),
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

LibraryInfo blas_library() {
  // The name and the version are the first two of many words.
  const std::string config = blas().get_config != nullptr ? blas().get_config() : "CBLAS";
  return {config.substr(0, config.find(' ', config.find(' ') + 1)), blas().library.file()};
}

}  // namespace normrun::cpu
