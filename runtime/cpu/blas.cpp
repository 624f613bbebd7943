#include "cpu/blas.hpp"

#include "base/error.hpp"
#include "base/shared_library.hpp"

namespace normrun::cpu {
namespace {

// CBLAS fixes these numbers, so no header is needed.
constexpr int row_major = 101;
constexpr int as_it_is = 111;
constexpr int transposed = 112;

template <class T>
using Gemm = SharedFunction<void(int, int, int, int, int, int, T, const T*, int, const T*, int, T, T*, int)>;

struct Blas {
  SharedLibrary library{"OpenBLAS",
                        {"libopenblas.so.0", "libcblas.so.3", "libblas.so.3"},
                        "matmul on the cpu device needs it (on Debian and Ubuntu: libopenblas0)"};
  Gemm<float> single{library, "cblas_sgemm"};
  Gemm<double> precise{library, "cblas_dgemm"};
  void (*set_threads)(int) = library.has("openblas_set_num_threads")
                                 ? library.get<void(int)>("openblas_set_num_threads")
                                 : nullptr;
};

const Blas& blas() {
  static const Blas instance;
  return instance;
}

class BlasMultiplier final : public Multiplier {
 public:
  BlasMultiplier(Product product, int threads) : product_(std::move(product)) {
    if (blas().set_threads != nullptr) blas().set_threads(threads);
  }

  void run(SymbolValues sizes, const ProductMemory& memory, void* /*stream*/) override {
    product_.y.dtype == DType::float64 ? multiply(blas().precise, double{}, sizes, memory)
                                       : multiply(blas().single, float{}, sizes, memory);
  }

 private:
  template <class T>
  void multiply(const Gemm<T>& gemm, T zero, SymbolValues sizes, const ProductMemory& memory) const {
    const auto number = [&](const Size& size) {
      if (size.value(sizes) > INT32_MAX)
        refuse("matmul", "a size or stride of {} is over the CPU's limit of 2^31 - 1", size.value(sizes));
      return static_cast<int>(size.value(sizes));
    };
    const Product& product = product_;
    for (std::int64_t batch = 0; batch < product.batches.value(sizes); ++batch) {
      const auto start = [&](const Matrices& matrices) { return batch * matrices.batch_stride.value(sizes); };
      gemm(row_major, product.a.transposed ? transposed : as_it_is, product.b.transposed ? transposed : as_it_is,
           number(product.rows), number(product.columns), number(product.depth), static_cast<T>(product.epilogue.alpha),
           reinterpret_cast<const T*>(memory.a) + start(product.a), number(product.a.leading),
           reinterpret_cast<const T*>(memory.b) + start(product.b), number(product.b.leading), zero,
           reinterpret_cast<T*>(memory.y) + start(product.y), number(product.y.leading));
    }
  }

  Product product_;
};

}  // namespace

std::unique_ptr<Multiplier> make_blas_multiplier(const Product& product, int threads) {
  return std::make_unique<BlasMultiplier>(product, threads);
}

}  // namespace normrun::cpu
