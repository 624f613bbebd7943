#include "cuda/schedule/workload.hpp"

#include <map>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun::cuda {
namespace {

int words_of(const Term& term) { return bytes_of(carrier_of(term.dtype)) / 4; }

void count_accumulators(const Region& region, const Passes::Pass& pass, Workload& workload) {
  int numbers = 0;
  int state = 0;
  int words = 1;
  for (const int index : pass.reductions) {
    const Term& term = region.terms[index];
    if (term.scope == ReductionScope::batch) {
      workload.batch_sum_words += words_of(term);
      workload.widest_batch_sum = std::max(workload.widest_batch_sum, 4 * words_of(term));
    } else if (accumulator_of(region, index) == index) {
      numbers += is_moment(term.reduction) ? 3 : 1;
      state += is_moment(term.reduction) ? 2 : 1;
      words = std::max(words, words_of(term));
      workload.operations += is_moment(term.reduction) ? 4 : 1;
    }
  }
  workload.reductions += numbers != 0 ? 1 : 0;
  workload.accumulator_bytes = std::max(workload.accumulator_bytes, numbers * words * 4);
  workload.accumulator_words = std::max(workload.accumulator_words, state * words);
}

/// About how many instructions a function takes in float32. One that is not listed is judged by the function table.
InstructionMix instructions_of(Pointwise function) {
  static const std::map<Pointwise, InstructionMix> listed{{Pointwise::neg, {}},       {Pointwise::abs, {}},
                                                          {Pointwise::exp, {2, 1}},   {Pointwise::sigmoid, {4, 2}},
                                                          {Pointwise::div, {10, 1}},  {Pointwise::sqrt, {9, 1}},
                                                          {Pointwise::rsqrt, {4, 1}}, {Pointwise::tanh, {16, 2}},
                                                          {Pointwise::erf, {17, 1}},  {Pointwise::normal_cdf, {12, 1}},
                                                          {Pointwise::pow, {62, 2}}};
  if (const auto found = listed.find(function); found != listed.end()) return found->second;
  return is_transcendental(function) ? InstructionMix{25, 1} : InstructionMix{1};
}

InstructionMix instructions_of(const Term& term) {
  if (term.kind == Term::Kind::load || term.kind == Term::Kind::cast) {
    const bool rounds = term.kind == Term::Kind::cast;
    const double emulation = rounds && term.dtype == DType::float4_e2m1fn ? 10
                             : rounds && term.dtype == DType::int8        ? 4
                                                                          : 0;
    return {emulation + (bytes_of(term.dtype) != 4 ? 1 : 0)};
  }
  if (term.kind == Term::Kind::random) return {12};  // A quarter of Philox's ten rounds.
  const InstructionMix own = term.kind == Term::Kind::pointwise ? instructions_of(term.function)
                                                                : InstructionMix{is_moment(term.reduction) ? 4.0 : 1.0};
  const bool is_wide = words_of(term) == 2 && term.kind != Term::Kind::coordinate && !term.compares_integers();
  return is_wide ? InstructionMix{2 * own.all} : own;
}

void count_arithmetic(const Region& region, const Passes::Pass& pass, Workload& workload) {
  int broadcast_words = 0;
  workload.last_pass_instructions = 0;
  for (int index = 0; index < count_of(region.terms); ++index) {
    const Term& term = region.terms[index];
    const bool in_loop = pass.reads[index] && varies_in_loop(region, index);
    if (in_loop || (contains(pass.reductions, index) && accumulator_of(region, index) == index)) {
      const InstructionMix own = instructions_of(term);
      workload.instructions.all += own.all;
      workload.instructions.special += own.special;
      workload.last_pass_instructions += own.all;
    }
    if (in_loop) {
      workload.operations += term.kind == Term::Kind::pointwise && is_fma(term.function) ? 2 : 1;
    } else if (pass.reads[index] && (term.axes & axis_set(region.nest.columns)) != 0) {
      broadcast_words += words_of(term);
      ++workload.broadcasts;
    }
  }
  workload.broadcast_words = std::max(workload.broadcast_words, broadcast_words);
}

void note_if_scattered(const Region& region, const Access& access, AccessPattern pattern, ScatteredAccess scattered,
                       Workload& workload) {
  const LoopNest& nest = region.nest;
  const auto is_dense_along = [&](const std::vector<int>& axes) {
    return !axes.empty() && access.strides[axes.back()] == 1;
  };
  // A vector of one element is always contiguous, but the accesses of a warp may still be uncoalesced.
  const bool is_along = is_dense_along(nest.vector_axes());
  if (is_along && pattern != AccessPattern::scattered) return;
  using enum ScatteredAccess::Neighbour;
  scattered.neighbour = is_along ? along : is_dense_along(nest.has_columns() ? nest.loop : nest.batch) ? across : none;
  scattered.pattern = pattern;
  workload.scattered.push_back(scattered);
}

void classify_rows(const Region& region, Workload& workload) {
  const Shape dense = contiguous_strides(region.extents);
  workload.has_odd_rows = std::ranges::any_of(workload.inputs, &LoopInput::full) && workload.nest.segment == 1;
  workload.has_dense_rows = std::ranges::is_sorted(workload.nest.batch);
  const auto note = [&](const Access& access, AccessPattern pattern) {
    workload.has_odd_rows &= pattern == AccessPattern::shifted;
    workload.has_dense_rows &= access.strides == dense;
  };
  for (const LoopInput& input : workload.inputs) {
    if (input.full) note(region.terms[input.term].access, input.pattern);
  }
  for (const Store& store : region.stores) {
    if (region.is_full(store.axes)) note(store.access, pattern_of(region, store));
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
    const AccessPattern pattern = pattern_of(region, term);
    const bool is_late = passes > 1 && reads == 1 && all.passes.back().reads[index] && term.is_affine_load();
    inputs.push_back({index, pattern, access_bytes(region, term.dtype, pattern), static_cast<int>(reads),
                      region.is_full(term.axes), (term.axes & ~axis_set(nest.loop)) == 0, is_late});
  }
  for (const Store& store : region.stores) {
    const DType dtype = region.terms[store.term].dtype;
    if (region.is_full(store.axes)) {
      stored_bytes += access_bytes(region, dtype, AccessPattern::aligned);
      ++full_stores;
      note_if_scattered(region, store.access, pattern_of(region, store),
                        {.element_bytes = bytes_of(dtype), .is_store = true, .passes = 1}, *this);
    }
    shifts_stores |= pattern_of(region, store) == AccessPattern::shifted;
    waits_for_grid |= store.waits_for_grid;
  }
  for (const LoopInput& input : inputs) {
    const Term& term = region.terms[input.term];
    if (input.full) {
      note_if_scattered(region, term.access, input.pattern,
                        {.element_bytes = bytes_of(term.dtype), .passes = input.reads}, *this);
    }
  }
  for (const Term& term : region.terms) {
    if (!region.varies_along_loop(term.axes) && term.kind != Term::Kind::constant) ++slab_operations;
    draws |= term.kind == Term::Kind::random;
    if (term.scope == ReductionScope::fold) {
      ++broadcasts;
      accumulator_bytes = std::max(accumulator_bytes, 4 * words_of(term));
    }
  }
  classify_rows(region, *this);
}

bool Workload::can_transpose() const {
  return std::ranges::count(scattered, AccessPattern::transposed, &ScatteredAccess::pattern) != 0;
}

int Workload::loaded_bytes() const {
  int bytes = 0;
  for (const LoopInput& input : inputs) bytes += input.full ? input.bytes : 0;
  return bytes;
}

}  // namespace normrun::cuda
