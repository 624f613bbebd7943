#pragma once

#include <memory>

#include "backend/gemm_runner.hpp"
#include "base/shared_library.hpp"

namespace normrun::cpu {

/// Loads a CBLAS. The product must be a plain one.
std::unique_ptr<GemmRunner> make_blas_gemm(const Gemm& product, int threads);
LibraryInfo blas_library();

}  // namespace normrun::cpu
