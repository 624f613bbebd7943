#include "cpu/few_rows.hpp"

#include <array>
#include <cstring>

#include "cpu/conversions.hpp"
#include "cpu/moves.hpp"
#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/few_rows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/elements-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

constexpr std::int64_t lanes = hn::MaxLanes(floats);
/// A tile's sums stay in registers, of which AVX-512 has 32 and most others 16.
constexpr int tile_rows = lanes == 16 ? 4 : 2;
constexpr int tile_width = 4;

template <DType Type>
constexpr int element_bytes = Type == DType::float32 ? 4 : 2;

template <DType Type>
HWY_INLINE Floats load_as_floats(const std::byte* from) {
  const auto* const codes_from = reinterpret_cast<const std::uint16_t*>(from);
  if constexpr (Type == DType::float32) return hn::LoadU(floats, reinterpret_cast<const float*>(from));
  if constexpr (Type == DType::float16) return widen_float16(hn::LoadU(halves, codes_from));
  if constexpr (Type == DType::bfloat16) return load_bfloat16(codes_from);
}

/// A tile of y, for a transposed b: each element is the dot product of two lines.
template <DType Type, int Rows, int Columns>
HWY_INLINE void dot_tile(const FewRows& product, std::int64_t row, std::int64_t column) {
  const std::int64_t line_bytes = product.b_stride * element_bytes<Type>;
  const float* const a = product.a + row * product.a_stride;
  const std::byte* const b = product.b + column * line_bytes;
  std::array<std::array<Floats, Columns>, Rows> sums;
  for (auto& line : sums) line.fill(hn::Zero(floats));

  const auto accumulate = [&](std::int64_t at, auto keep) HWY_ATTR {
    std::array<Floats, Rows> left;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) left[i] = keep(hn::LoadU(floats, a + i * product.a_stride + at));
#pragma GCC unroll 8
    for (int j = 0; j < Columns; ++j) {
      const std::byte* const from = b + j * line_bytes + at * element_bytes<Type>;
      // The hardware's prefetcher would start anew on each short line.
      __builtin_prefetch(from + 2 * Columns * line_bytes, 0, 2);
      const Floats right = keep(load_as_floats<Type>(from));
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) sums[i][j] = hn::MulAdd(left[i], right, sums[i][j]);
    }
  };
  for (std::int64_t at = 0; at + lanes <= product.depth; at += lanes)
    accumulate(at, [](Floats x) HWY_ATTR { return x; });
  if (const std::int64_t rest = product.depth % lanes; rest != 0) {
    // The last vector overlaps the one before it.
    accumulate(product.depth - lanes,
               [&](Floats x) HWY_ATTR { return hn::IfThenZeroElse(hn::FirstN(floats, lanes - rest), x); });
  }
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Columns; ++j)
      product.y[(row + i) * product.y_stride + column + j] =
          product.alpha * hn::GetLane(hn::SumOfLanes(floats, sums[i][j]));
  }
}

/// Adds the lines of b from `first` up to `end`, each times an element of a, to a tile of y. The first `kept` columns
/// belong to the tile before.
template <DType Type, int Rows, int Vectors>
HWY_INLINE void add_lines(const FewRows& product, std::int64_t row, std::int64_t column, std::int64_t first,
                          std::int64_t end, std::int64_t kept) {
  const std::int64_t line_bytes = product.b_stride * element_bytes<Type>;
  const auto y_at = [&](int i, int j) { return product.y + (row + i) * product.y_stride + column + j * lanes; };
  std::array<std::array<Floats, Vectors>, Rows> sums;
  for (auto& line : sums) line.fill(hn::Zero(floats));
  for (std::int64_t at = first; at < end; ++at) {
#pragma GCC unroll 8
    for (int j = 0; j < Vectors; ++j) {
      const std::byte* const from = product.b + at * line_bytes + (column + j * lanes) * element_bytes<Type>;
      __builtin_prefetch(from + (end - first) * line_bytes, 0, 2);
      const Floats right = load_as_floats<Type>(from);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i)
        sums[i][j] = hn::MulAdd(splat(product.a[(row + i) * product.a_stride + at]), right, sums[i][j]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Vectors; ++j) {
      Floats sum = first == 0 ? sums[i][j] : hn::Add(sums[i][j], hn::LoadU(floats, y_at(i, j)));
      if (end == product.depth) sum = hn::Mul(sum, splat(product.alpha));
      if (kept != 0) sum = hn::IfThenElse(hn::FirstN(floats, kept), hn::LoadU(floats, y_at(i, j)), sum);
      hn::StoreU(sum, floats, y_at(i, j));
    }
  }
}

/// Calls `tile(rows, first_row)` for tiles that cover all rows. `rows` is a compile-time constant.
template <class Tile>
HWY_INLINE void for_row_tiles(std::int64_t rows, Tile tile) {
  std::int64_t row = 0;
  for (; row + tile_rows <= rows; row += tile_rows) tile(std::integral_constant<int, tile_rows>(), row);
  for (; row < rows; ++row) tile(std::integral_constant<int, 1>(), row);
}

template <DType Type>
void multiply_by_columns(const FewRows& product) {
  std::int64_t column = 0;
  for (; column + tile_width <= product.columns; column += tile_width)
    for_row_tiles(product.rows, [&](auto rows, std::int64_t row)
                                    HWY_ATTR { dot_tile<Type, rows, tile_width>(product, row, column); });
  for (; column < product.columns; ++column)
    for_row_tiles(product.rows,
                  [&](auto rows, std::int64_t row) HWY_ATTR { dot_tile<Type, rows, 1>(product, row, column); });
}

template <DType Type>
void multiply_by_rows(const FewRows& product) {
  // Few enough lines at a time that each is read from its start to its end, as prefetchers need.
  constexpr std::int64_t lines = 32;
  for (std::int64_t first = 0; first < product.depth; first += lines) {
    const std::int64_t end = HWY_MIN(first + lines, product.depth);
    std::int64_t column = 0;
    for (; column + tile_width * lanes <= product.columns; column += tile_width * lanes) {
      for_row_tiles(product.rows, [&](auto rows, std::int64_t row) HWY_ATTR {
        add_lines<Type, rows, tile_width>(product, row, column, first, end, 0);
      });
    }
    for (; column < product.columns; column += lanes) {
      const std::int64_t start = HWY_MIN(column, product.columns - lanes);
      for_row_tiles(product.rows, [&](auto rows, std::int64_t row) HWY_ATTR {
        add_lines<Type, rows, 1>(product, row, start, first, end, column - start);
      });
    }
  }
}

/// With some more rows, vectors run along y's columns, so that no sums across lanes are needed. a is transposed into
/// panels for that, and b's elements are broadcast from where they lie.
namespace packed {

constexpr int panel_vectors = lanes == 16 ? 4 : 2;
constexpr std::int64_t panel_rows = panel_vectors * lanes;
/// The columns of y that are transposed back together.
constexpr int block_columns = 4 * packed_lines;

template <int Vectors>
HWY_INLINE void multiply_tile(const float* panel, const std::array<const float*, packed_lines>& lines,
                              const std::byte* ahead, std::int64_t ahead_step, const FewRows& product, float* tile) {
  std::array<std::array<Floats, Vectors>, packed_lines> sums;
  for (auto& line : sums) line.fill(hn::Zero(floats));
#pragma GCC unroll 2
  for (std::int64_t at = 0; at < product.depth; ++at) {
    __builtin_prefetch(ahead + at * ahead_step, 0, 2);
    std::array<Floats, Vectors> left;
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i) left[i] = hn::LoadU(floats, panel + (at * Vectors + i) * lanes);
#pragma GCC unroll 8
    for (int j = 0; j < packed_lines; ++j) {
      const Floats right = splat(lines[j][at]);
#pragma GCC unroll 8
      for (int i = 0; i < Vectors; ++i) sums[j][i] = hn::MulAdd(left[i], right, sums[j][i]);
    }
  }
#pragma GCC unroll 8
  for (int j = 0; j < packed_lines; ++j) {
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i)
      hn::StoreU(hn::Mul(sums[j][i], splat(product.alpha)), floats, tile + j * panel_rows + i * lanes);
  }
}

template <int Vectors = panel_vectors, class... Arguments>
HWY_INLINE void multiply_tile_of(std::int64_t vectors, const Arguments&... arguments) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_tile_of<Vectors - 1>(vectors, arguments...);
  }
  multiply_tile<Vectors>(arguments...);
}

std::int64_t vectors_at(std::int64_t row, const FewRows& product) {
  return (HWY_MIN(panel_rows, product.rows - row) + lanes - 1) / lanes;
}

void pack(const FewRows& product) {
  for (std::int64_t row = 0; row < product.rows; row += panel_rows) {
    float* const panel = product.scratch + row * product.depth;
    const std::int64_t rows = HWY_MIN(panel_rows, product.rows - row);
    const std::int64_t width = vectors_at(row, product) * lanes;
    // Stale values in the unused lanes could be subnormal, and slow.
    if (rows != width) std::memset(panel, 0, sizeof(float) * width * product.depth);
    transpose({reinterpret_cast<const std::byte*>(product.a + row * product.a_stride), 4 * product.a_stride,
               reinterpret_cast<std::byte*>(panel), 4 * width, rows, product.depth},
              4);
  }
}

/// b's lines from `column` on, in float32. The last line stands in for those past the end.
template <DType Type>
std::array<const float*, packed_lines> lines_at(std::int64_t column, const FewRows& product, float* widened) {
  std::array<const float*, packed_lines> lines{};
  for (int j = 0; j < packed_lines; ++j) {
    const std::byte* const line =
        product.b + HWY_MIN(column + j, product.columns - 1) * product.b_stride * element_bytes<Type>;
    lines[j] = Type == DType::float32 ? reinterpret_cast<const float*>(line) : widened + j * product.depth;
    if constexpr (Type != DType::float32)
      convert(Type, line, DType::float32, widened + j * product.depth, product.depth);
  }
  return lines;
}

template <DType Type>
void multiply(const FewRows& product) {
  pack(product);
  const std::int64_t panels = (product.rows + panel_rows - 1) / panel_rows;
  float* const widened =
      product.scratch + (product.rows + shortest_line - 1) / shortest_line * shortest_line * product.depth;
  // The tiles of all panels together fetch the next lines of b.
  const std::int64_t ahead_step = packed_lines * element_bytes<Type> / panels + 1;
  std::array<float, most_packed_rows * block_columns> blocks;
  for (std::int64_t first = 0; first < product.columns; first += block_columns) {
    const std::int64_t columns = HWY_MIN(block_columns, product.columns - first);
    for (std::int64_t column = 0; column < columns; column += packed_lines) {
      const auto lines = lines_at<Type>(first + column, product, widened);
      const std::byte* ahead = product.b + (first + column + packed_lines) * product.b_stride * element_bytes<Type>;
      for (std::int64_t row = 0; row < product.rows; row += panel_rows, ahead += ahead_step * product.depth) {
        multiply_tile_of(vectors_at(row, product), product.scratch + row * product.depth, lines, ahead, ahead_step,
                         product, &blocks[row * block_columns + column * panel_rows]);
      }
    }
    for (std::int64_t row = 0; row < product.rows; row += panel_rows) {
      transpose({reinterpret_cast<const std::byte*>(&blocks[row * block_columns]), 4 * panel_rows,
                 reinterpret_cast<std::byte*>(product.y + row * product.y_stride + first), 4 * product.y_stride,
                 columns, HWY_MIN(panel_rows, product.rows - row)},
                4);
    }
  }
}

}  // namespace packed

template <DType Type>
void multiply_as(const FewRows& product) {
  if (product.scratch != nullptr) return packed::multiply<Type>(product);
  product.b_transposed ? multiply_by_columns<Type>(product) : multiply_by_rows<Type>(product);
}

void multiply_few_rows(const FewRows& product) {
  if (product.b_dtype == DType::float32) multiply_as<DType::float32>(product);
  if (product.b_dtype == DType::float16) multiply_as<DType::float16>(product);
  if (product.b_dtype == DType::bfloat16) multiply_as<DType::bfloat16>(product);
}

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace normrun::cpu {

HWY_EXPORT(multiply_few_rows);

void multiply_few_rows(const FewRows& product) { HWY_DYNAMIC_DISPATCH(multiply_few_rows)(product); }

}  // namespace normrun::cpu
#endif
