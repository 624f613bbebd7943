// Which products our own kernels can run, and which regions can compute their operands on the way.
#pragma once

#include "cuda/products/kernel.hpp"
#include "cuda/schedule/target.hpp"

namespace normrun::cuda {

/// `gemm` is the call's, with fixed sizes. Nothing unless the lines of its operands are whole aligned vectors.
std::optional<Product> as_product(const LibraryCall& call, const Gemm& gemm, const Target& target,
                                  SymbolValues largest);

/// With few rows: the weights in the form that `region`, which computes them, reads.
std::optional<StoredMatrix> as_converted_weights(const Gemm& gemm, Region region);
/// With many rows: the same for `a`, whose other tensors may vary only along the depth.
std::optional<StoredMatrix> as_converted_rows(const Gemm& gemm, Region region);

/// With few rows: nothing unless `region` computes the product's `a` row by row, and one block can do that quickly.
std::optional<RowPrologue> as_row_prologue(const Product& product, Region region, SymbolValues largest);

}  // namespace normrun::cuda
