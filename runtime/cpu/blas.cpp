#include "cpu/blas.hpp"

#include <omp.h>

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
  const char* (*get_core_name)() = library.find<const char*()>(name("openblas_get_corename").c_str());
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

template <class T, class Index>
void multiply_by_cblas(void* function, const DenseProduct& product) {
  const auto number = [](std::int64_t size) {
    if (size > INT32_MAX) refuse("matmul", "a size or stride of {} is over the CPU's limit of 2^31 - 1", size);
    return static_cast<Index>(size);
  };
  reinterpret_cast<CblasGemm<T, Index>*>(function)(
      row_major, product.a.transposed ? transposed : as_it_is, product.b.transposed ? transposed : as_it_is,
      number(product.rows), number(product.columns), number(product.depth), static_cast<T>(product.alpha),
      reinterpret_cast<const T*>(product.a.elements), number(product.a.leading),
      reinterpret_cast<const T*>(product.b.elements), number(product.b.leading), T{0}, reinterpret_cast<T*>(product.y),
      number(product.y_leading));
}

template <class Index>
void multiply_by_cblas(const DenseProduct& product) {
  product.dtype == DType::float64 ? multiply_by_cblas<double, Index>(blas().precise, product)
                                  : multiply_by_cblas<float, Index>(blas().single, product);
}

/// oneDNN picks its kernels by the processor's features, where OpenBLAS goes by a list of models and takes slow ones
/// for a newer processor. oneDNN also shares our OpenMP threads. It multiplies only float32, and is fast only on x86.
struct OneDnn {
  struct Version {
    int major, minor, patch;
  };
  using Index = std::int64_t;

  SharedLibrary library{"oneDNN",
                        {"libdnnl.so.3", "libdnnl.so.2"},
                        "with it, matmul on the cpu device is faster (on Debian and Ubuntu: libdnnl-dev)"};
  SharedFunction<int(char, char, Index, Index, Index, float, const void*, Index, const void*, Index, float, void*,
                     Index)>
      sgemm{library, "dnnl_sgemm"};
  SharedFunction<const Version*()> version{library, "dnnl_version"};
  SharedFunction<int()> instruction_set{library, "dnnl_get_effective_cpu_isa"};
  SharedFunction<const char*(int)> name_of{library, "dnnl_cpu_isa2str"};
};

/// Null where CBLAS multiplies this dtype.
const OneDnn* onednn_for(DType dtype) {
#ifdef __x86_64__
  if (dtype != DType::float32) return nullptr;
  static const std::optional<OneDnn> instance = []() -> std::optional<OneDnn> {
    try {
      return OneDnn();
    } catch (const Error&) {
      return std::nullopt;
    }
  }();
  return instance ? &*instance : nullptr;
#else
  return nullptr;
#endif
}

void multiply_by_onednn(const OneDnn& onednn, const DenseProduct& product, int threads) {
  // This count belongs to the calling thread alone.
  const int before = omp_get_max_threads();
  omp_set_num_threads(threads);
  const int status =
      onednn.sgemm(product.a.transposed ? 'T' : 'N', product.b.transposed ? 'T' : 'N', product.rows, product.columns,
                   product.depth, static_cast<float>(product.alpha), product.a.elements, product.a.leading,
                   product.b.elements, product.b.leading, 0.0F, product.y, product.y_leading);
  omp_set_num_threads(before);
  if (status != 0) fail("matmul", "oneDNN failed with status {}", status);
}

}  // namespace

void load_matmul_library(DType dtype) {
  if (onednn_for(dtype) == nullptr) blas();
}

void multiply_by_library(const DenseProduct& product, int threads) {
  if (const OneDnn* onednn = onednn_for(product.dtype)) return multiply_by_onednn(*onednn, product, threads);
  const BlasThreadLimit limit(threads);
  blas().is_wide ? multiply_by_cblas<std::int64_t>(product) : multiply_by_cblas<int>(product);
}

LibraryInfo onednn_library() {
  const OneDnn onednn;
  const auto [major, minor, patch] = *onednn.version();
  return {fmt::format("{}.{}.{}, with kernels for {}", major, minor, patch, onednn.name_of(onednn.instruction_set())),
          onednn.library.file()};
}

LibraryInfo blas_library() {
  if (blas().get_config == nullptr || blas().get_core_name == nullptr) return {"CBLAS", blas().library.file()};
  // The name and the version are the first two of many words.
  const std::string config = blas().get_config();
  return {fmt::format("{}, with kernels for {}", config.substr(0, config.find(' ', config.find(' ') + 1)),
                      blas().get_core_name()),
          blas().library.file()};
}

}  // namespace normrun::cpu
