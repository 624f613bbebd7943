// Which stages have a form that a few-row kernel can run. All of them are given with fixed sizes.
#pragma once

#include "cuda/products/kernel.hpp"

namespace normrun::cuda {

/// Nothing unless the call has few rows, and operands whose lines are whole aligned vectors.
std::optional<Product> as_product(const LibraryCall& call, const Gemm& gemm, SymbolValues largest);

/// The product with its weights read where `region`, which computes them, reads their stored form.
std::optional<Product> with_conversion(Product product, Region region);

/// The part whose epilogue is `region`, if that takes each element of these results only at its own place or as a swap.
std::optional<ProductPart> with_epilogue(std::vector<Product> products, Region region);

/// Nothing unless `region` computes the product's `a` row by row, and one block can do that quickly.
std::optional<Prologue> as_prologue(const Product& product, Region region, SymbolValues largest);

}  // namespace normrun::cuda
