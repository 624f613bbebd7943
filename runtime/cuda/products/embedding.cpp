#include "cuda/products/embedding.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cuda/schedule/access_patterns.hpp"

namespace normrun::cuda {

bool can_be_embedded(const Region& region) {
  // Past these, a kernel of several parts would spill registers or have too many arguments.
  constexpr int max_embedded_terms = 128;
  constexpr int max_embedded_tensors = 24;
  int tensors = count_of(region.stores);
  for (const Term& term : region.terms) for_each_access(term, [&](const Access& /*access*/) { ++tensors; });
  const auto is_plain = [&](const Store& store) {
    return !store.waits_for_grid && !is_packed(region.terms[store.term].dtype) &&
           std::ranges::all_of(store.access.guards, [](const Guard& guard) { return guard.rivals == 0; });
  };
  return std::ranges::all_of(region.stores, is_plain) && !region.partial_count && !region.packs &&
         count_of(region.terms) <= max_embedded_terms && tensors <= max_embedded_tensors;
}

bool is_contiguous(const MatrixLayout& matrix, const Gemm& gemm, const Size& width) {
  return (gemm.rows == 1 || matrix.leading == width) && (gemm.batches == 1 || matrix.batch_stride == gemm.rows * width);
}

AccessPattern vector_pattern(const Region& region, const Access& access, DType dtype) {
  Region along = region;
  along.nest = {{}, region.nest.loop.empty() ? region.nest.batch : region.nest.loop, {}, many_row_vector};
  return pattern_of(along, Term{.kind = Term::Kind::load, .dtype = dtype, .access = access});
}

bool loads_whole_vectors(const Region& region) {
  return std::ranges::all_of(region.terms, [&](const Term& term) {
    if (term.kind != Term::Kind::load) return true;
    const AccessPattern pattern = vector_pattern(region, term.access, term.dtype);
    return pattern == AccessPattern::aligned || pattern == AccessPattern::uniform;
  });
}

}  // namespace normrun::cuda
