// How a product kernel is cut into tiles, and what it is expected to take beside cuBLASLt.
#pragma once

#include "cuda/products/kernel.hpp"
#include "cuda/schedule/target.hpp"

namespace normrun::cuda {

/// The cache lines that one SM can ask L2 for, other than by TMA. A part of a line takes nearly as long as all of it.
constexpr double sm_lines_a_microsecond = 310;
constexpr int cache_line_bytes = 128;

/// A tiling, and the expected time of the same work as cuBLASLt's products and kernels of their own.
struct TilingChoice {
  ProductTiling tiling;
  double microseconds_apart;

  double gain() const { return microseconds_apart - tiling.expected_microseconds; }
};

/// Each gives the tiling that is expected to be fastest. Nothing if shared memory is too small for any.
std::optional<TilingChoice> tile_few_rows(const ProductKernel& kernel, const Target& target, SymbolValues largest);
std::optional<TilingChoice> tile_many_rows(const ProductKernel& kernel, const std::vector<Buffer>& buffers,
                                           const Target& target, SymbolValues largest);

/// Such as "few_rows strips=2 turns=1 slots=5 holds_rows".
std::string describe(const FewRowTiling& tiling);
std::string describe(const ManyRowTiling& tiling);

}  // namespace normrun::cuda
