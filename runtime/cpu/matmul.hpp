#pragma once

#include "backend/gemm_runner.hpp"

/// Matrix products on the CPU: by our own kernels where there are few rows, and else by a library.
namespace normrun::cpu {

std::unique_ptr<GemmRunner> make_matmul(const Gemm& product, int threads);

/// The scratch memory in which a is packed, or a 16-bit b is widened for the library, some columns at a time.
std::int64_t matmul_scratch_bytes(const Gemm& product, SymbolValues largest, int threads);

/// Whether our own kernels run the product at these sizes.
bool has_own_kernels(const Gemm& product, SymbolValues sizes);

/// How the product runs at these sizes, for `normrun plan`.
std::string describe_matmul(const Gemm& product, SymbolValues sizes);

}  // namespace normrun::cpu
