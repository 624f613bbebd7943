// A kernel of our own for matrix products and the work around them, as few_rows.cuh or many_rows.cuh runs it.
#pragma once

#include <map>

#include "compiler/region/region.hpp"
#include "cuda/schedule/schedule.hpp"

namespace normrun::cuda {

constexpr int few_row_threads = 256;
/// Two warpgroups consume, and the first warp of a third produces.
constexpr int many_row_threads = 384;
/// The elements of a vector in a many-row kernel's prologue and epilogue.
constexpr int many_row_vector = 8;

/// Computes an element of an operand from the one that memory holds, as in dequantizing a weight. Its nest has the
/// depth as its loop, and the operand's other axis as its batch.
struct Conversion {
  Region region;
  /// The load of the element in memory.
  int stored_term;
  /// For one element.
  double instructions;
};

/// Where an operand really lies.
struct StoredMatrix {
  int buffer;
  MatrixLayout layout;
  std::optional<Conversion> conversion{};
};

struct Product {
  Gemm gemm;
  StoredMatrix a;
  StoredMatrix weights;
  /// The buffers of the bias or c if there is one, and of the result.
  std::optional<int> addend;
  int result;
  bool has_few_rows;
};

/// One product, or the two of a gate, with the work on their results.
struct ProductPart {
  std::vector<Product> products;
  /// The epilogue's nest has all axes as its batch, which counts the elements as the results hold them. With many rows
  /// it may reduce over the rows, and a second kernel then does the work for each column.
  std::optional<Region> epilogue{};
  /// The distance between the columns that the epilogue swaps, or 0.
  int partner = 0;
  /// With many rows: what the epilogue runs and loads for one element.
  double instructions = 0;
  int loaded_bytes = 0;
  /// With many rows: the expected time of the epilogue's work in a kernel of its own.
  double microseconds_apart = 0;

  bool reduces() const { return epilogue && epilogue->reduced != 0; }
};

/// With few rows: the region that computes `a`, with a schedule that gives all its rows to one block.
struct RowPrologue {
  Region region;
  Schedule schedule;
};

struct FewRowTiling {
  /// The strips of 8 columns in one tile.
  int strips;
  /// The turns in one step, and the steps that the ring holds.
  int turns;
  int slots;
  /// A block has more steps than the ring holds.
  bool refills;
  /// All of `a` stays in shared memory, rather than passing through the ring for each tile.
  bool holds_rows;
  /// In shared memory.
  int partials_offset;
  int rows_offset;
  int ring_offset;
};

struct ManyRowTiling {
  int tile_columns;
  int stages;
  /// The blocks that share their weights.
  int cluster;
  /// TMA permutes the columns, so that each thread's sums are whole vectors.
  bool permutes;
  /// The epilogue is written out for all of a tile's columns.
  bool unrolls;
  /// The partial totals of each column.
  int partials;
};

struct ProductTiling {
  std::variant<FewRowTiling, ManyRowTiling> form{};
  /// For each entry of the batch.
  int blocks = 0;
  int blocks_per_sm = 1;
  int shared_bytes = 0;
  double expected_microseconds = 0;
};

/// Products that share their `a`. Their weights agree in dtype and orientation. With many rows there is one part.
struct ProductKernel {
  std::vector<ProductPart> parts;
  std::optional<RowPrologue> prologue{};
  /// The buffers that never leave the chip.
  std::vector<int> on_chip{};
  /// With few rows: the bytes of each small input, such as a norm's scale or a bias, by its buffer.
  std::map<int, int> parameters{};
  ProductTiling tiling{};
  /// The number of stages that it stands for.
  int stages = 0;

  const Product& lead() const { return parts.front().products.front(); }
};

}  // namespace normrun::cuda
