#pragma once

#include "cuda/products/kernel.hpp"

namespace normrun::cuda {

/// The part whose epilogue is `region`, if that takes each element of these results only at its own place. With few
/// rows it may also swap columns, and with many it may reduce over the rows.
std::optional<ProductPart> with_epilogue(std::vector<Product> products, Region region);

}  // namespace normrun::cuda
