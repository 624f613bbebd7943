#include "cuda/products/operands.hpp"

#include <bit>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/axes.hpp"
#include "cuda/products/embedding.hpp"
#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {
namespace {

int elements_per_vector(DType dtype) { return 8 * vector_bytes / bits_of(dtype); }

bool is_aligned(const MatrixLayout& matrix, const Size& batches) {
  const Size vector = elements_per_vector(matrix.dtype);
  return vector.divides(matrix.leading) && (batches == 1 || vector.divides(matrix.batch_stride));
}

bool has_whole_vectors(const MatrixLayout& weights, const Gemm& gemm) {
  return is_aligned(weights, gemm.batches) && Size(elements_per_vector(weights.dtype)).divides(gemm.depth) &&
         (weights.transposed || Size(strip_columns).divides(gemm.columns));
}

/// The kernel keeps the weights in L2, and writes whole vectors.
bool suits_many_rows(const Gemm& gemm, const Target& target, SymbolValues largest) {
  const Size vector = many_row_vector;
  return target.arch == 90 && gemm.batches == 1 && bytes_of(gemm.a.dtype) == 2 && gemm.rows.value(largest) < 1 << 30 &&
         bytes_of(gemm.b.dtype, (gemm.depth * gemm.columns).factor()) <= target.l2_bytes / 3 &&
         vector.divides(gemm.columns) && vector.divides(gemm.y.leading) && (!gemm.c || vector.divides(gemm.c->leading));
}

/// The stride of `access` for one step of the index that `axes` make up, if it is the same for every step.
std::optional<Size> stride_along(const Region& region, const Access& access, const std::vector<int>& axes) {
  std::optional<Size> stride;
  Size place;
  for (const int axis : reversed(axes)) {
    if (region.extents[axis] == 1) continue;
    if (!stride) stride = access.strides[axis];
    if (access.strides[axis] != *stride * place) return std::nullopt;
    place = place * region.extents[axis];
  }
  return stride;
}

/// Nests a region that writes so many contiguous lines, with the lines as its batch and their elements as its loop.
bool nest_by_lines(Region& region, const Size& lines, const Size& length) {
  split_at_lines(region, length);
  const auto order = contiguous_order(region, region.stores[0].access, lines * length);
  if (!order) return false;
  region.nest = {};
  for (const int axis : *order)
    (length.divides(region.stores[0].access.strides[axis]) ? region.nest.batch : region.nest.loop).push_back(axis);
  return extent_along(region, axis_set(region.nest.loop)) == length;
}

/// The source of a region that writes a matrix with `breadth` lines of `depth`, or with `is_across` the reverse. Its
/// layout counts as transposed if the depth is contiguous.
std::optional<StoredMatrix> source_of(Region region, const Size& breadth, const Size& depth, bool is_across) {
  const auto is_full = [&](const Term& term) { return term.kind == Term::Kind::load && region.is_full(term.axes); };
  if (region.stores.size() != 1 || region.reduced != 0 || !can_be_embedded(region) || !is_plain_arithmetic(region) ||
      std::ranges::count_if(region.terms, is_full) != 1)
    return std::nullopt;
  const double instructions = Workload(region).instructions.all;
  if (!nest_by_lines(region, is_across ? depth : breadth, is_across ? breadth : depth)) return std::nullopt;
  if (is_across) std::swap(region.nest.batch, region.nest.loop);

  const auto stored = std::ranges::find_if(region.terms, is_full);
  const std::optional<Size> breadth_stride = stride_along(region, stored->access, region.nest.batch);
  const std::optional<Size> depth_stride = stride_along(region, stored->access, region.nest.loop);
  if (!breadth_stride || !depth_stride || (breadth_stride != 1 && depth_stride != 1) || !stored->access.offsets.empty())
    return std::nullopt;
  return StoredMatrix{stored->access.buffer,
                      {stored->dtype, depth_stride == 1 ? *breadth_stride : *depth_stride, depth_stride == 1},
                      Conversion{region, static_cast<int>(stored - region.terms.begin()), instructions}};
}

/// Takes as many rows at a time as the registers allow. Each further round would add the latency of a load.
std::optional<Schedule> schedule_in_one_block(const Region& region, int rows) {
  constexpr int max_rounds = 2;
  // The products keep a few registers meanwhile, and two blocks share an SM.
  constexpr int max_registers = 104;
  const Workload workload(region);
  const auto vectors = divide_up(workload.length.factor(), region.nest.vector);
  for (int at_once = static_cast<int>(std::bit_ceil<unsigned>(rows)); at_once * max_rounds >= rows; at_once /= 2) {
    const int threads = few_row_threads / at_once;
    const auto steps = static_cast<int>(divide_up(vectors, threads));
    for (const bool holds : {true, false}) {
      const Schedule schedule{.block = {at_once, threads},
                              .staging = RegisterStaging{steps, std::min(steps, 4), holds},
                              .persistent = at_once < rows};
      if (estimated_registers(schedule, workload) <= max_registers) return schedule;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Product> as_product(const LibraryCall& call, const Gemm& gemm, const Target& target,
                                  SymbolValues largest) {
  constexpr std::int64_t longest_side = 1 << 24;
  const auto is_side = [](const Size& size) { return size.is_static() && size != 0 && size.factor() <= longest_side; };
  const bool has_few_rows = gemm.rows.value(largest) <= few_rows_limit;
  if ((gemm.batches * gemm.rows).value(largest) == 0 || !is_side(gemm.columns) || !is_side(gemm.depth) ||
      gemm.a.dtype == DType::float64 || gemm.a.transposed || !is_aligned(gemm.a, gemm.batches) ||
      !has_whole_vectors(gemm.b, gemm) || !(has_few_rows || suits_many_rows(gemm, target, largest)))
    return std::nullopt;
  const std::optional<int> addend = call.reads.size() > 2 ? std::optional(call.reads[2]) : std::nullopt;
  return Product{gemm, {call.reads[0], gemm.a}, {call.reads[1], gemm.b}, addend, call.write, has_few_rows};
}

std::optional<StoredMatrix> as_converted_weights(const Gemm& gemm, Region region) {
  if ((gemm.batches != 1 && gemm.b.batch_stride != 0) ||
      gemm.b.leading != (gemm.b.transposed ? gemm.depth : gemm.columns))
    return std::nullopt;
  std::optional<StoredMatrix> source = source_of(std::move(region), gemm.columns, gemm.depth, !gemm.b.transposed);
  if (!source) return std::nullopt;
  const DType stored = source->layout.dtype;
  const bool is_narrow = bits_of(stored) >= 4 && bits_of(stored) <= bits_of(gemm.b.dtype) && !is_integer(stored);
  return is_narrow && has_whole_vectors(source->layout, gemm) ? source : std::nullopt;
}

std::optional<StoredMatrix> as_converted_rows(const Gemm& gemm, Region region) {
  std::optional<StoredMatrix> source =
      gemm.a.leading == gemm.depth ? source_of(std::move(region), gemm.rows, gemm.depth, false) : std::nullopt;
  if (!source || !source->layout.transposed || source->layout.dtype != gemm.a.dtype || !is_aligned(source->layout, 1) ||
      source->layout.leading.nominal() < gemm.depth.factor())
    return std::nullopt;
  const Region& own = source->conversion->region;
  const auto varies_by_row = [&](const Term& term) {
    return term.kind == Term::Kind::load && (term.axes & axis_set(own.nest.batch)) != 0;
  };
  return std::ranges::count_if(own.terms, varies_by_row) == 1 && loads_whole_vectors(own) ? source : std::nullopt;
}

std::optional<RowPrologue> as_row_prologue(const Product& product, Region region, SymbolValues largest) {
  const Gemm& gemm = product.gemm;
  const auto writes_a = [&](const Store& store) { return store.access.buffer == product.a.buffer; };
  LoopNest& nest = region.nest;
  if (std::ranges::count_if(region.stores, writes_a) != 1 || !can_be_embedded(region) || nest.has_columns() ||
      region.reduced == 0 || nest.segment != 1 || extent_along(region, region.reduced) != gemm.depth ||
      elements_per_vector(gemm.a.dtype) % nest.vector != 0 || !is_contiguous(gemm.a, gemm, gemm.depth) ||
      reads_of(region).empty())
    return std::nullopt;
  const Access& a = std::ranges::find_if(region.stores, writes_a)->access;
  auto order = contiguous_order(region, a, gemm.batches * gemm.rows * gemm.depth);
  if (!order || stride_along(region, a, nest.loop) != 1) return std::nullopt;
  std::erase_if(*order, [&](int axis) { return contains(nest.loop, axis); });
  nest.batch = *order;
  const std::optional<Schedule> schedule = schedule_in_one_block(region, static_cast<int>(gemm.rows.value(largest)));
  return schedule ? std::optional<RowPrologue>({std::move(region), *schedule}) : std::nullopt;
}

}  // namespace normrun::cuda
