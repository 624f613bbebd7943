// A kernel for matrix products with few rows, as kernels/cuda/few_rows.cuh runs it.
#pragma once

#include <map>

#include "compiler/region/region.hpp"
#include "cuda/schedule/schedule.hpp"

namespace normrun::cuda {

constexpr int max_product_rows = 32;
constexpr int product_threads = 256;

/// Computes a weight from the narrower element that memory holds. Its nest has the columns as its batch, and the depth
/// as its loop.
struct Conversion {
  Region region;
  /// The load of that element.
  int stored_term;
};

/// A matmul, and where its weights really lie.
struct Product {
  Gemm gemm;
  /// The buffers of `a`, of the weights, of the bias or c if there is one, and of the result.
  int a;
  int weights;
  std::optional<int> addend;
  int result;
  MatrixLayout layout;
  std::optional<Conversion> conversion{};
};

/// One product, or the two of a gate, with the elementwise work on their results.
struct ProductPart {
  std::vector<Product> products;
  /// Its nest has all axes as its batch, which counts the elements as the results hold them.
  std::optional<Region> epilogue{};
  /// The distance between the columns that the epilogue swaps, or 0.
  int partner = 0;
};

/// The region that computes `a`, with a schedule that gives all its rows to one block.
struct Prologue {
  Region region;
  Schedule schedule;
};

struct ProductTiling {
  /// Of 8 columns each, in one tile.
  int strips;
  /// For each entry of the batch.
  int blocks;
  /// The steps that the ring holds.
  int slots;
  /// All of `a` stays in shared memory, rather than passing through the ring for each tile.
  bool holds_rows;
  /// Shared memory, in bytes.
  int rows_offset;
  int partials_offset;
  int ring_offset;
  int shared_bytes;
  int blocks_per_sm;
  double expected_microseconds;
};

/// Products that share their `a`. Their weights agree in dtype and orientation.
struct ProductKernel {
  std::vector<ProductPart> parts;
  std::optional<Prologue> prologue{};
  /// The buffers that never leave the chip.
  std::vector<int> on_chip{};
  /// The bytes of each small input, such as a norm's scale or a bias, by its buffer.
  std::map<int, int> parameters{};
  ProductTiling tiling{};
  /// The number of stages that it stands for.
  int stages = 0;

  const Product& lead() const { return parts.front().products.front(); }
};

}  // namespace normrun::cuda
