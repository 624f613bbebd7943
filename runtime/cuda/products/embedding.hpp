// What the regions inside a product kernel have in common. All of them are given with fixed sizes.
#pragma once

#include "cuda/products/kernel.hpp"

namespace normrun::cuda {

/// Whether the region's stores need nothing of a warp or of the grid, and the region is small enough to be a part.
bool can_be_embedded(const Region& region);

/// Whether the matrices of a batch are contiguous, with rows of `width` elements.
bool is_contiguous(const MatrixLayout& matrix, const Gemm& gemm, const Size& width);

/// How a many-row kernel's vector lies in a tensor of an embedded region. Vectors lie along the innermost axis of its
/// nest.
AccessPattern vector_pattern(const Region& region, const Access& access, DType dtype);
/// Whether each load of such a vector is one element or an aligned vector.
bool loads_whole_vectors(const Region& region);

}  // namespace normrun::cuda
