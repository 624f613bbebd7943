#include "compiler/fusion/reductions.hpp"

#include <numeric>

#include "base/algorithms.hpp"
#include "compiler/region/loop_nest.hpp"

namespace normrun {
namespace {

/// Shorter segments leave so many partials that reading the tensor again costs less.
constexpr std::int64_t min_partial_segment = 16;

/// The innermost consecutive digits of `order` that lie in `set`, in memory order.
IndexMap innermost_run(const IndexMap& order, const IndexMap& set) {
  const auto outside =
      std::find_if(order.rbegin(), order.rend(), [&](const Digit& axis_digit) { return !covers(set, axis_digit); });
  return normalized({outside.base(), order.end()});
}

std::optional<IndexMap> segment_of(const IndexMap& run, int vector, SegmentSupport segments) {
  const Size extent = extent_of(run);
  const std::int64_t length =
      segments == SegmentSupport::any ? extent.factor() : std::gcd<std::int64_t>(extent.factor(), warp_size * vector);
  const auto parts = split(run, {extent.over(length).value(), length});
  return parts && length >= min_partial_segment ? std::optional(as_set(parts->back())) : std::nullopt;
}

/// The subsets of `wanted` that the draft might reduce, leaving the rest to a later region. The best comes first.
std::vector<IndexMap> partial_reductions(const Draft& draft, const IndexMap& wanted) {
  Draft with_cuts = draft;
  with_cuts.add({{.kind = Term::Kind::constant, .dtype = DType::float32}, {}, wanted});
  const std::optional<IndexMap> order = memory_order(with_cuts);
  const std::optional<Region> region = finish(draft);
  if (!order || !region) return {};

  std::vector<IndexMap> options{draft.reduced};
  if (region->nest.has_columns()) {
    options.push_back(as_set(without(draft.reduced, innermost_run(*order, draft.reduced))));
  } else {
    const IndexMap shared = without(wanted, without(wanted, draft.reduced));
    if (const auto segment =
            segment_of(innermost_run(*order, shared), region->nest.vector, draft.capabilities.segments))
      options.push_back(*segment);
  }
  std::erase_if(options, [&](const IndexMap& option) { return option.empty() || !without(option, wanted).empty(); });
  return options;
}

}  // namespace

std::optional<TakenReduction> take_fold(Draft& draft, const Instruction& reduction, int operand,
                                        const IndexMap& reduced) {
  if (is_moment(reduction.reduction) || reduced.empty()) return std::nullopt;
  IndexMap slab = draft.reduced;
  append_all(slab, without(reduced, draft.reduced));
  draft.reduced = as_set(slab);
  const int term = draft.add({{.kind = Term::Kind::reduce,
                               .dtype = reduction.dtype,
                               .operands = {draft.converted(operand, reduction.dtype)},
                               .label = reduction.label,
                               .reduction = reduction.reduction,
                               .scope = ReductionScope::fold},
                              {},
                              as_set(reduced)});
  return finish(draft) ? std::optional(TakenReduction{term, {}}) : std::nullopt;
}

std::optional<TakenReduction> take_reduction(Draft& draft, const Instruction& reduction, int operand,
                                             const IndexMap& reduced) {
  const IndexMap wanted = as_set(reduced);
  if (draft.reduced.empty()) draft.reduced = wanted;
  Term term{.kind = Term::Kind::reduce,
            .dtype = reduction.dtype,
            .operands = {draft.converted(operand, reduction.dtype)},
            .label = reduction.label,
            .reduction = reduction.reduction};
  const auto fits = [&](const IndexMap& digits) {
    draft.add({term, {}, digits});
    if (finish(draft)) return true;
    draft.entries.pop_back();
    return false;
  };
  const int index = count_of(draft.entries);
  if (fits(wanted)) {
    draft.in_any_layout |= reduction.in_any_layout && wanted == draft.reduced;
    draft.batch_invariant |= reduction.batch_invariant && wanted == draft.reduced;
    return TakenReduction{index, {}};
  }
  if (is_moment(reduction.reduction) || wanted == draft.reduced) return std::nullopt;
  for (const IndexMap& digits : partial_reductions(draft, wanted)) {
    if (fits(digits)) return TakenReduction{index, without(wanted, digits)};
  }
  term.scope = ReductionScope::batch;
  return fits(wanted) ? std::optional(TakenReduction{index, {}, true}) : std::nullopt;
}

}  // namespace normrun
