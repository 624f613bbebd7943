// The structs of a product kernel's source: its operands and its epilogues. Each holds its own arguments.
#pragma once

#include "cuda/codegen/source.hpp"
#include "cuda/products/kernel.hpp"

namespace normrun::cuda {

/// Each appends a struct of this name, and its arguments.
void write_weights(const Product& product, const std::string& name, Naming naming, KernelSource& source);
void write_rows(const Product& product, const std::string& name, Naming naming, KernelSource& source);
/// `scratch` is the buffer of the partial totals, if the epilogue reduces.
void write_epilogue(const ProductPart& part, const std::vector<int>& on_chip, int scratch, const std::string& name,
                    Naming naming, KernelSource& source);
/// The work on each column's totals, for the kernel that merges the partials.
void write_column_epilogue(const ProductPart& part, int scratch, const std::string& name, Naming naming,
                           KernelSource& source);

}  // namespace normrun::cuda
