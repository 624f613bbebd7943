#pragma once

#include "cuda/codegen/source.hpp"
#include "cuda/products/kernel.hpp"

namespace normrun::cuda {

struct ProductSourceOptions {
  std::string name;
  SymbolValues largest;
  Naming naming;
  /// A few-row kernel loads its weights before the kernel before it has ended.
  bool loads_early;
  /// The buffer of a many-row kernel's partial totals.
  int scratch;
};

KernelSource generate_product_source(const ProductKernel& kernel, const ProductSourceOptions& options);
/// For an epilogue that reduces: the kernel that merges its partial totals, and does the work for each column.
KernelSource generate_totals_source(const ProductKernel& kernel, const ProductSourceOptions& options);

}  // namespace normrun::cuda
