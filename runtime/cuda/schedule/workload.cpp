#include "cuda/schedule/workload.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun::cuda {
namespace {

int words_of(const Term& term) { return bytes_of(carrier_of(term.dtype)) / 4; }

void count_accumulators(const Region& region, const Passes::Pass& pass, Workload& load) {
  int numbers = 0;
  int state = 0;
  int words = 1;
  for (const int index : pass.reductions) {
    const Term& term = region.terms[index];
    if (term.scope == ReductionScope::batch) {
      load.batch_sum_words += words_of(term);
      load.widest_batch_sum = std::max(load.widest_batch_sum, 4 * words_of(term));
    } else if (accumulator_of(region, index) == index) {
      numbers += is_moment(term.reduction) ? 3 : 1;
      state += is_moment(term.reduction) ? 2 : 1;
      words = std::max(words, words_of(term));
      load.operations += is_moment(term.reduction) ? 4 : 1;
    }
  }
  load.merges += numbers != 0 ? 1 : 0;
  load.bundle_bytes = std::max(load.bundle_bytes, numbers * words * 4);
  load.accumulator_words = std::max(load.accumulator_words, state * words);
}

void count_arithmetic(const Region& region, const Passes::Pass& pass, Workload& load) {
  int spread = 0;
  for (int index = 0; index < count_of(region.terms); ++index) {
    if (!pass.reads[index]) continue;
    const Term& term = region.terms[index];
    if (varies_in_loop(region, index)) {
      load.operations += term.kind == Term::Kind::pointwise && is_fma(term.function) ? 2 : 1;
    } else if ((term.axes & axis_set(region.nest.columns)) != 0) {
      spread += words_of(term);
    }
  }
  load.spread_words = std::max(load.spread_words, spread);
}

void classify_rows(const Region& region, Workload& load) {
  const Shape dense = contiguous_strides(region.extents);
  load.has_odd_rows = std::ranges::any_of(load.inputs, &WalkedInput::full) && load.nest.segment == 1;
  load.has_dense_rows = std::ranges::is_sorted(load.nest.batch);
  const auto note = [&](const Access& access, DType dtype) {
    load.has_odd_rows &= kernel_pattern(region, access, dtype) == AccessPattern::shifted;
    load.has_dense_rows &= access.strides == dense;
  };
  for (const WalkedInput& input : load.inputs) {
    if (input.full) note(region.terms[input.term].access, region.terms[input.term].dtype);
  }
  for (const Store& store : region.stores) {
    if (region.is_full(store.axes)) note(store.access, region.terms[store.term].dtype);
  }
}

}  // namespace

Workload::Workload(const Region& region)
    : nest(region.nest),
      batches(extent_along(region, axis_set({nest.batch.begin() + nest.section_axes, nest.batch.end()}))),
      sections(extent_along(region, axis_set({nest.batch.begin(), nest.batch.begin() + nest.section_axes}))),
      length(extent_along(region, axis_set(nest.loop))),
      columns(extent_along(region, axis_set(nest.columns))),
      reduces(region.reduced != 0),
      batch_invariant(region.batch_invariant && length.is_static()) {
  const Passes all(region);
  passes = count_of(all.passes);
  for (const Passes::Pass& pass : all.passes) {
    count_accumulators(region, pass, *this);
    count_arithmetic(region, pass, *this);
  }
  for (int index = 0; index < count_of(region.terms); ++index) {
    const Term& term = region.terms[index];
    const auto reads = std::ranges::count_if(all.passes, [&](const Passes::Pass& pass) { return pass.reads[index]; });
    if (term.kind != Term::Kind::load || !varies_in_loop(region, index) || reads == 0) continue;
    const AccessPattern pattern = kernel_pattern(region, term.access, term.dtype);
    inputs.push_back({index, pattern, bytes_of(term.dtype) * (pattern == AccessPattern::uniform ? 1 : nest.vector),
                      static_cast<int>(reads), region.is_full(term.axes), (term.axes & ~axis_set(nest.loop)) == 0});
  }
  for (const Store& store : region.stores) {
    const DType dtype = region.terms[store.term].dtype;
    if (region.is_full(store.axes)) stored_bytes += bytes_of(dtype) * nest.vector;
    if (kernel_pattern(region, store.access, dtype, store.partial_stride) == AccessPattern::shifted)
      shifts_stores = true;
  }
  classify_rows(region, *this);
}

AccessPattern kernel_pattern(const Region& region, const Access& access, DType dtype, const Size& further_stride) {
  const AccessPattern pattern = pattern_of(region, access, further_stride);
  return pattern == AccessPattern::shifted && bytes_of(dtype) * region.nest.vector > vector_bytes
             ? AccessPattern::scattered
             : pattern;
}

}  // namespace normrun::cuda
