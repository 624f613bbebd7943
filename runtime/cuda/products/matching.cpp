#include "cuda/products/matching.hpp"

#include <bit>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/axes.hpp"
#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {
namespace {

/// Past these, a kernel of several parts would spill registers or have too many arguments.
constexpr int max_embedded_terms = 128;
constexpr int max_embedded_tensors = 24;

int elements_per_vector(DType dtype) { return 8 * vector_bytes / bits_of(dtype); }

bool is_aligned(const MatrixLayout& matrix, const Size& batches) {
  const Size vector = elements_per_vector(matrix.dtype);
  return vector.divides(matrix.leading) && (batches == 1 || vector.divides(matrix.batch_stride));
}

bool suits_ring(const MatrixLayout& weights, const Gemm& gemm) {
  return is_aligned(weights, gemm.batches) && Size(elements_per_vector(weights.dtype)).divides(gemm.depth) &&
         (weights.transposed || Size(strip_columns).divides(gemm.columns));
}

bool is_contiguous(const MatrixLayout& matrix, const Gemm& gemm, const Size& width) {
  return (gemm.rows == 1 || matrix.leading == width) && (gemm.batches == 1 || matrix.batch_stride == gemm.rows * width);
}

/// The region's axes from the outermost in the tensor to the innermost, if `access` takes each of its first `elements`
/// elements exactly once.
std::optional<std::vector<int>> contiguous_order(const Region& region, const Access& access, const Size& elements) {
  const auto is_static = [](const Size& offset) { return offset.is_static(); };
  if (!access.is_affine() || !std::ranges::all_of(access.offsets, is_static) || sum_of(access.offsets, {}) != 0)
    return std::nullopt;
  std::vector<int> order = indices(0, count_of(region.extents));
  const auto first = std::stable_partition(order.begin(), order.end(), [&](int axis) { return region.extents[axis] == 1; });
  Size place;
  for (auto end = order.end(); end != first; --end) {
    const auto next = std::find_if(first, end, [&](int axis) { return access.strides[axis] == place; });
    if (next == end) return std::nullopt;
    place = place * region.extents[*next];
    std::iter_swap(next, end - 1);
  }
  return place == elements ? std::optional(order) : std::nullopt;
}

/// Whether the region's stores need nothing of a warp or of the grid, and the region is small enough to be a part.
bool can_be_embedded(const Region& region) {
  int tensors = count_of(region.stores);
  for (const Term& term : region.terms) for_each_access(term, [&](const Access& /*access*/) { ++tensors; });
  const auto is_plain = [&](const Store& store) {
    return !store.waits_for_grid && !is_packed(region.terms[store.term].dtype) &&
           std::ranges::all_of(store.access.guards, [](const Guard& guard) { return guard.rivals == 0; });
  };
  return std::ranges::all_of(region.stores, is_plain) && !region.partial_count && !region.packs &&
         count_of(region.terms) <= max_embedded_terms && tensors <= max_embedded_tensors;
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

/// Gives the region that writes the matrix `b` a nest with b's columns as its batch and its depth as its loop.
bool nest_as_weights(Region& region, const Gemm& gemm) {
  const Size line = gemm.b.transposed ? gemm.depth : gemm.columns;
  for (int axis = 0; axis < count_of(region.extents); ++axis) {
    const std::optional<Size> inner = line.over(region.stores[0].access.strides[axis]);
    if (inner && *inner != 1 && *inner != region.extents[axis] && inner->divides(region.extents[axis]))
      split_axis(region, axis, inner->factor());
  }
  const auto order = contiguous_order(region, region.stores[0].access, gemm.depth * gemm.columns);
  if (!order || gemm.b.leading != line) return false;
  region.nest = {};
  for (const int axis : *order) {
    const bool is_across_lines = line.divides(region.stores[0].access.strides[axis]);
    (is_across_lines == gemm.b.transposed ? region.nest.batch : region.nest.loop).push_back(axis);
  }
  return extent_along(region, axis_set(region.nest.loop)) == gemm.depth;
}

/// The one load of a buffer, if nothing else in the region touches that buffer.
const Term* sole_load(const Region& region, int buffer) {
  Region others = region;
  const auto loads = [&](const Term& term) { return term.is_affine_load() && term.access.buffer == buffer; };
  const auto found = std::ranges::find_if(region.terms, loads);
  if (found == region.terms.end()) return nullptr;
  others.terms[found - region.terms.begin()].kind = Term::Kind::constant;
  return contains(reads_of(others), buffer) ? nullptr : &*found;
}

/// The distance between the columns that the region swaps, or 0. Nothing if a tile cannot hold all such pairs.
std::optional<int> find_partner(const Region& region, const Access& result, const Gemm& gemm) {
  std::int64_t partner = 0;
  for (const Term& term : region.terms) {
    if (term.kind != Term::Kind::swap) continue;
    const Size& distance = result.strides[std::countr_zero(term.reduced)];
    if (!distance.is_static() || !(distance * 2).divides(gemm.columns) || (partner != 0 && distance != partner) ||
        !std::has_single_bit(static_cast<std::uint64_t>(distance.factor())))
      return std::nullopt;
    partner = distance.factor();
  }
  return static_cast<int>(partner);
}

/// Takes as many rows at a time as the registers allow. Each further round would add the latency of a load.
std::optional<Schedule> schedule_in_one_block(const Region& region, int rows) {
  constexpr int max_rounds = 2;
  // The products keep a few registers meanwhile, and two blocks share an SM.
  constexpr int max_registers = 104;
  const Workload workload(region);
  const auto vectors = divide_up(workload.length.factor(), region.nest.vector);
  for (int at_once = static_cast<int>(std::bit_ceil<unsigned>(rows)); at_once * max_rounds >= rows; at_once /= 2) {
    const int threads = product_threads / at_once;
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

std::optional<Product> as_product(const LibraryCall& call, const Gemm& gemm, SymbolValues largest) {
  constexpr std::int64_t longest_side = 1 << 24;
  const auto is_side = [](const Size& size) { return size.is_static() && size != 0 && size.factor() <= longest_side; };
  const std::int64_t rows = gemm.rows.value(largest);
  if (rows == 0 || rows > max_product_rows || gemm.batches.value(largest) == 0 || !is_side(gemm.columns) ||
      !is_side(gemm.depth) || gemm.a.dtype == DType::float64 || gemm.a.transposed ||
      !is_aligned(gemm.a, gemm.batches) || !suits_ring(gemm.b, gemm))
    return std::nullopt;
  return Product{gemm,       call.reads[0], call.reads[1], call.reads.size() > 2 ? std::optional(call.reads[2]) : std::nullopt,
                 call.write, gemm.b};
}

std::optional<Product> with_conversion(Product product, Region region) {
  const Gemm& gemm = product.gemm;
  const auto is_simple = [](const Term& term) { return term.is_affine_load() || (term.kind != Term::Kind::load && term.kind <= Term::Kind::cast); };
  const auto is_full = [&](const Term& term) { return term.kind == Term::Kind::load && region.is_full(term.axes); };
  if (region.stores.size() != 1 || !can_be_embedded(region) || !std::ranges::all_of(region.terms, is_simple) ||
      std::ranges::count_if(region.terms, is_full) != 1 || (gemm.batches != 1 && gemm.b.batch_stride != 0) ||
      !nest_as_weights(region, gemm))
    return std::nullopt;

  const auto stored = std::ranges::find_if(region.terms, is_full);
  const std::optional<Size> column_stride = stride_along(region, stored->access, region.nest.batch);
  const std::optional<Size> depth_stride = stride_along(region, stored->access, region.nest.loop);
  const int bits = bits_of(stored->dtype);
  if (!column_stride || !depth_stride || (column_stride != 1 && depth_stride != 1) || !stored->access.offsets.empty() ||
      bits < 4 || bits > bits_of(gemm.b.dtype) || is_integer(stored->dtype))
    return std::nullopt;
  product.weights = stored->access.buffer;
  product.layout = {stored->dtype, depth_stride == 1 ? *column_stride : *depth_stride, depth_stride == 1};
  product.conversion = {region, static_cast<int>(stored - region.terms.begin())};
  return suits_ring(product.layout, gemm) ? std::optional(std::move(product)) : std::nullopt;
}

std::optional<ProductPart> with_epilogue(std::vector<Product> products, Region region) {
  const Gemm& gemm = products[0].gemm;
  const auto reduces = [](const Term& term) { return term.kind == Term::Kind::reduce; };
  if (products.size() > 2 || std::ranges::any_of(region.terms, reduces) || !can_be_embedded(region)) return std::nullopt;
  std::optional<std::vector<int>> order;
  std::optional<int> partner;
  for (const Product& product : products) {
    const Term* const load = sole_load(region, product.result);
    if (load == nullptr || product.gemm.columns != gemm.columns || !is_contiguous(product.gemm.y, gemm, gemm.columns))
      return std::nullopt;
    const auto own = contiguous_order(region, load->access, gemm.batches * gemm.rows * gemm.columns);
    if (!own || (order && own != order)) return std::nullopt;
    order = own;
    partner = find_partner(region, load->access, gemm);
  }
  if (!partner || (products.size() == 2 && (partner != 0 || products[0].layout.leading != products[1].layout.leading)))
    return std::nullopt;
  region.reduced = 0;
  region.nest = {*order, {}, {}};
  return ProductPart{std::move(products), std::move(region), *partner};
}

std::optional<Prologue> as_prologue(const Product& product, Region region, SymbolValues largest) {
  const Gemm& gemm = product.gemm;
  const auto writes_a = [&](const Store& store) { return store.access.buffer == product.a; };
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
  return schedule ? std::optional<Prologue>({std::move(region), *schedule}) : std::nullopt;
}

}  // namespace normrun::cuda
