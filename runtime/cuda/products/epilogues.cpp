#include "cuda/products/epilogues.hpp"

#include <bit>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/axes.hpp"
#include "cuda/products/embedding.hpp"
#include "cuda/schedule/workload.hpp"

namespace normrun::cuda {
namespace {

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

/// Whether all reductions are over the result's rows, and only work for each column follows them.
bool reduces_rows(const Region& region, const Access& result, const Gemm& gemm) {
  const std::vector<int> ready = Passes(region).ready;
  for (int index = 0; index < count_of(region.terms); ++index) {
    const Term& term = region.terms[index];
    if (term.kind == Term::Kind::reduce &&
        (term.reduced != region.reduced || term.scope != ReductionScope::slab || ready[index] != 1))
      return false;
    if (ready[index] != 0 && (term.axes & region.reduced) != 0) return false;
  }
  const auto is_across_rows = [&](int axis) {
    return !has_axis(region.reduced, axis) || region.extents[axis] == 1 || gemm.columns.divides(result.strides[axis]);
  };
  return extent_along(region, region.reduced) == gemm.rows &&
         std::ranges::all_of(indices(0, count_of(region.extents)), is_across_rows);
}

/// The bytes that the work on one element loads, apart from the products' results.
int bytes_loaded_beside(const std::vector<Product>& products, const Region& region) {
  std::vector<int> wanted;
  for (const Store& store : region.stores) {
    if (region.is_full(store.axes)) wanted.push_back(store.term);
  }
  for (const Term& term : region.terms) {
    if (term.kind == Term::Kind::reduce) wanted.push_back(term.operands[0]);
  }
  const std::vector<bool> is_needed = terms_behind(region, wanted);
  int bytes = 0;
  for (int index = 0; index < count_of(region.terms); ++index) {
    const Term& term = region.terms[index];
    if (!is_needed[index]) continue;
    const bool is_result = std::ranges::find(products, term.access.buffer, &Product::result) != products.end();
    bytes += term.kind == Term::Kind::load && term.axes != 0 && !is_result ? bytes_of(term.dtype) : 0;
  }
  return bytes;
}

bool suits_vectors(const Region& region) {
  const auto is_whole = [&](const Store& store) {
    const bool is_for_columns = region.reduced != 0 && (store.axes & region.reduced) == 0;
    return is_for_columns ||
           (region.is_full(store.axes) && region.is_full(region.terms[store.term].axes) &&
            vector_pattern(region, store.access, region.terms[store.term].dtype) == AccessPattern::aligned);
  };
  return is_plain_arithmetic(region) && loads_whole_vectors(region) && std::ranges::all_of(region.stores, is_whole);
}

}  // namespace

std::optional<ProductPart> with_epilogue(std::vector<Product> products, Region region) {
  const Gemm& gemm = products[0].gemm;
  const bool has_few_rows = products[0].has_few_rows;
  const bool reduces = std::ranges::find(region.terms, Term::Kind::reduce, &Term::kind) != region.terms.end();
  if (products.size() > 2 || (reduces && has_few_rows) || !can_be_embedded(region)) return std::nullopt;
  std::optional<std::vector<int>> order;
  std::optional<int> partner;
  for (const Product& product : products) {
    const Term* const load = sole_load(region, product.result);
    if (load == nullptr || product.gemm.columns != gemm.columns || !is_contiguous(product.gemm.y, gemm, gemm.columns) ||
        product.weights.layout.leading != products[0].weights.layout.leading)
      return std::nullopt;
    const auto own = contiguous_order(region, load->access, gemm.batches * gemm.rows * gemm.columns);
    if (!own || (order && own != order) || (reduces && !reduces_rows(region, load->access, gemm))) return std::nullopt;
    order = own;
    partner = find_partner(region, load->access, gemm);
  }
  if (!partner || (products.size() == 2 && partner != 0)) return std::nullopt;
  const double instructions = has_few_rows ? 0 : Workload(region).instructions.all;
  const int loaded_bytes = has_few_rows ? 0 : bytes_loaded_beside(products, region);
  if (!reduces) region.reduced = 0;
  region.nest = {*order, {}, {}};
  if (!has_few_rows && !suits_vectors(region)) return std::nullopt;
  return ProductPart{std::move(products), std::move(region), *partner, instructions, loaded_bytes};
}

}  // namespace normrun::cuda
