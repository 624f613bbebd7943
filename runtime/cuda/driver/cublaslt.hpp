#pragma once

#include <algorithm>
#include <memory>

#include "backend/gemm_runner.hpp"

namespace normrun::cuda {

/// The workspace that a GEMM gets. The library uses it for split-K.
inline std::int64_t gemm_scratch_bytes(const Gemm& gemm, SymbolValues largest) {
  constexpr std::int64_t bytes_a_result = 16 * sizeof(float);
  const std::int64_t results = (gemm.batches * gemm.rows * gemm.columns).value(largest);
  return std::clamp<std::int64_t>(results * bytes_a_result, 64 << 10, 32 << 20);
}

/// Loads cuBLASLt. The GPU's context must be current. `sms` is a limit to choose kernels for; 0 for none.
std::unique_ptr<GemmRunner> make_cublaslt_gemm(const Gemm& gemm, SymbolValues largest, int sms);

}  // namespace normrun::cuda
