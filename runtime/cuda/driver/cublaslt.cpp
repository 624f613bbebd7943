// cuBLASLt is column-major, so it is asked for the transpose: y' = b' @ a'.
#include "cuda/driver/cublaslt.hpp"

#include <cublasLt.h>

#include <bit>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "cuda/driver/driver.hpp"
#include "cuda/driver/toolkit.hpp"

namespace normrun::cuda {
namespace {

/// Beyond this, alignment gains nothing; the workspace must have it.
constexpr std::uint32_t best_alignment = 256;

/// A copy that the application has loaded comes first: a second one would take hundreds of megabytes.
std::vector<std::string> cublaslt_files() {
  std::vector<std::string> files = toolkit_files("libcublasLt", "cublas", driver_major());
  std::stable_partition(files.begin(), files.end(), SharedLibrary::is_loaded);
  return files;
}

struct LtFunctions {
  SharedLibrary library{"cuBLASLt", cublaslt_files(), "matmul on a GPU needs it, so " + toolkit_advice(driver_major())};
  NORMRUN_IMPORT(cublasLtGetVersion);
  NORMRUN_IMPORT(cublasLtCreate);
  NORMRUN_IMPORT(cublasLtDestroy);
  NORMRUN_IMPORT(cublasLtGetStatusString);
  NORMRUN_IMPORT(cublasLtMatmulDescInit_internal);
  NORMRUN_IMPORT(cublasLtMatmulDescSetAttribute);
  NORMRUN_IMPORT(cublasLtMatrixLayoutInit_internal);
  NORMRUN_IMPORT(cublasLtMatrixLayoutSetAttribute);
  NORMRUN_IMPORT(cublasLtMatmulPreferenceInit_internal);
  NORMRUN_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  NORMRUN_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  NORMRUN_IMPORT(cublasLtMatmul);
};

const LtFunctions& cublas() {
  static const LtFunctions instance;
  return instance;
}

void check_status(cublasStatus_t status, const char* action = "describe a matmul") {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLASLt", "could not {}: {}", action, cublas().cublasLtGetStatusString(status));
}

template <class Set, class Object, class Attribute, class Value>
void set(Set setter, Object& object, Attribute attribute, Value value) {
  check_status(setter(&object, attribute, &value,
                      sizeof(Value)));  // NOLINT(bugprone-sizeof-expression): some values are pointers.
}

cudaDataType type_of(DType dtype) {
  return dtype == DType::float16    ? CUDA_R_16F
         : dtype == DType::bfloat16 ? CUDA_R_16BF
         : dtype == DType::float32  ? CUDA_R_32F
                                    : CUDA_R_64F;
}

std::uint32_t epilogue_code(const Epilogue& epilogue) {
  const std::uint32_t code = (epilogue.has_bias ? CUBLASLT_EPILOGUE_BIAS : 0) |
                             (epilogue.activation == Epilogue::Activation::relu ? CUBLASLT_EPILOGUE_RELU : 0) |
                             (epilogue.activation == Epilogue::Activation::gelu ? CUBLASLT_EPILOGUE_GELU : 0);
  return code != 0 ? code : std::uint32_t{CUBLASLT_EPILOGUE_DEFAULT};
}

/// The descriptors live in this object, so that new sizes allocate nothing.
class CublasLtGemm final : public GemmRunner {
 public:
  CublasLtGemm(const Gemm& gemm, SymbolValues largest, int sms)
      : gemm_(gemm),
        is_double_(gemm.y.dtype == DType::float64),
        sizes_(largest.begin(), largest.end()),
        scratch_bytes_(gemm_scratch_bytes(gemm, largest) - best_alignment) {
    cublasLtHandle_t handle = nullptr;
    check_status(cublas().cublasLtCreate(&handle), "start");
    handle_.reset(handle, cublas().cublasLtDestroy);
    check_status(cublas().cublasLtMatmulDescInit_internal(&operation_, sizeof(operation_),
                                                          is_double_ ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                                          is_double_ ? CUDA_R_64F : CUDA_R_32F));
    describe(CUBLASLT_MATMUL_DESC_TRANSA, gemm.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    describe(CUBLASLT_MATMUL_DESC_TRANSB, gemm.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_code(gemm.epilogue));
    if (sms != 0) describe(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, std::int32_t{sms});
    choose_algorithm();
  }

  void run(SymbolValues sizes, const GemmPointers& memory, void* stream) override {
    if (gemm_.epilogue.has_bias) describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, memory.addend);
    std::uintptr_t addresses = best_alignment;
    for (const std::byte* pointer : {memory.a, memory.b, memory.addend, static_cast<const std::byte*>(memory.y)})
      addresses |= std::bit_cast<std::uintptr_t>(pointer);
    const std::uint32_t alignment = 1U << std::countr_zero(addresses);
    if (alignment != alignment_ || !std::equal(sizes.begin(), sizes.end(), sizes_.begin())) {
      std::ranges::copy(sizes, sizes_.begin());
      alignment_ = alignment;
      choose_algorithm();
    }
    const std::array precise{gemm_.epilogue.alpha, gemm_.epilogue.beta};
    const std::array single{static_cast<float>(precise[0]), static_cast<float>(precise[1])};
    const auto factor = [&](int index) {
      return is_double_ ? static_cast<const void*>(&precise.at(index)) : &single.at(index);
    };
    std::byte* const scratch = memory.scratch + (-std::bit_cast<std::uintptr_t>(memory.scratch) % best_alignment);
    check_status(cublas().cublasLtMatmul(handle_.get(), &operation_, factor(0), memory.b, &b_, memory.a, &a_, factor(1),
                                         gemm_.c ? memory.addend : memory.y, &c_, memory.y, &y_, &choice_.algo, scratch,
                                         scratch_bytes_, static_cast<cudaStream_t>(stream)),
                 "multiply");
  }

 private:
  template <class Value>
  void describe(cublasLtMatmulDescAttributes_t attribute, Value value) {
    set(cublas().cublasLtMatmulDescSetAttribute, operation_, attribute, value);
  }

  void lay_out(cublasLtMatrixLayoutOpaque_t& layout, const MatrixLayout& matrices, const Size& rows,
               const Size& columns) const {
    check_status(cublas().cublasLtMatrixLayoutInit_internal(
        &layout, sizeof(layout), type_of(matrices.dtype), (matrices.transposed ? rows : columns).value(sizes_),
        (matrices.transposed ? columns : rows).value(sizes_), matrices.leading.value(sizes_)));
    const auto batches = static_cast<std::int32_t>(gemm_.batches.value(sizes_));
    if (batches == 1) return;
    set(cublas().cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches);
    set(cublas().cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        matrices.batch_stride.value(sizes_));
  }

  void choose_algorithm() {
    lay_out(a_, gemm_.a, gemm_.rows, gemm_.depth);
    lay_out(b_, gemm_.b, gemm_.depth, gemm_.columns);
    lay_out(c_, gemm_.c.value_or(gemm_.y), gemm_.rows, gemm_.columns);
    lay_out(y_, gemm_.y, gemm_.rows, gemm_.columns);

    cublasLtMatmulPreferenceOpaque_t preference{};
    check_status(cublas().cublasLtMatmulPreferenceInit_internal(&preference, sizeof(preference)));
    const auto prefer = [&](auto attribute, auto value) {
      set(cublas().cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, scratch_bytes_);
    // The other split-K reduction schemes add partial products in the result's dtype, which loses precision.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm_.b));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm_.a));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(gemm_.c.value_or(gemm_.y)));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(gemm_.y));
    int found = 0;
    check_status(cublas().cublasLtMatmulAlgoGetHeuristic(handle_.get(), &operation_, &b_, &a_, &c_, &y_, &preference, 1,
                                                         &choice_, &found),
                 "choose a kernel");
    if (found == 0) fail("cuBLASLt", "it has no kernel for this matmul");
  }

  /// The alignment in bytes that every row of every matrix in the batch has.
  std::uint32_t alignment_of(const MatrixLayout& matrices) const {
    const std::uint64_t distances =
        (matrices.leading.value(sizes_) | matrices.batch_stride.value(sizes_)) * bytes_of(matrices.dtype);
    return 1U << std::countr_zero(distances | alignment_);
  }

  Gemm gemm_;
  bool is_double_;
  Extents sizes_;
  std::uint64_t scratch_bytes_;
  std::uint32_t alignment_ = best_alignment;
  std::shared_ptr<cublasLtContext> handle_;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t a_{};
  cublasLtMatrixLayoutOpaque_t b_{};
  cublasLtMatrixLayoutOpaque_t c_{};
  cublasLtMatrixLayoutOpaque_t y_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

std::unique_ptr<GemmRunner> make_cublaslt_gemm(const Gemm& gemm, SymbolValues largest, int sms) {
  return std::make_unique<CublasLtGemm>(gemm, largest, sms);
}

LibraryInfo cublaslt_library() {
  const std::size_t version = cublas().cublasLtGetVersion();
  return {fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100), cublas().library.file()};
}

}  // namespace normrun::cuda
