#include "compiler/fusion/draft.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "compiler/region/loop_nest.hpp"

namespace normrun {
namespace {

std::optional<Size> stride_of(const DigitStrides& strides, const Digit& axis_digit) {
  for (const auto& [digit, stride] : strides) {
    if (covers({digit}, axis_digit)) return stride * axis_digit.place.over(digit.place).value();
  }
  return std::nullopt;
}

Shape strides_of(const DigitStrides& strides, const IndexMap& digits) {
  return map_to_vector(digits, [&](const Digit& axis_digit) { return stride_of(strides, axis_digit).value_or(0); });
}

AxisSet axes_with_stride(const Shape& strides) {
  AxisSet axes = 0;
  for (int axis = 0; axis < count_of(strides); ++axis) axes |= strides[axis] != 0 ? axis_set({axis}) : 0;
  return axes;
}

AxisSet axes_in(const IndexMap& set, const IndexMap& digits) {
  return axes_with_stride(
      map_to_vector(digits, [&](const Digit& axis_digit) { return Size(covers(set, axis_digit) ? 1 : 0); }));
}

std::optional<IndexMap> finest_digits(const Draft& draft) {
  std::vector<Size> cuts{1};
  append_once(cuts, element_count(draft.shape));
  const auto cut_around = [&](const Digit& digit) {
    append_once(cuts, digit.place);
    append_once(cuts, digit.end());
  };
  for (const Draft::Entry& entry : draft.entries) {
    for (const auto& strided : entry.strides) cut_around(strided.first);
    std::ranges::for_each(entry.reduced, cut_around);
  }
  for (const Draft::Write& write : draft.writes) {
    for (const auto& strided : write.strides) cut_around(strided.first);
  }
  // A later region may still ask for any of these values to be stored, so their digits count too.
  for (const auto& known : draft.terms) std::ranges::for_each(known.first.second, cut_around);
  std::ranges::sort(cuts, std::greater{}, &Size::nominal);
  IndexMap digits;
  for (std::size_t index = 1; index < cuts.size(); ++index) {
    const std::optional<Size> extent = cuts[index - 1].over(cuts[index]);
    if (!extent) return std::nullopt;
    digits.push_back({cuts[index], *extent});
  }
  return digits;
}

/// Whether `order` loops a channel norm as channels-last, which is best for a region with tensors in both layouts.
/// Neighbouring threads then take neighbouring pixels, and so fill whole sectors of a channels-first tensor too. Looped
/// as channels-first, each element of a channels-last tensor would take a sector of its own.
bool suits_both_layouts(const Draft& draft, const IndexMap& order) {
  const auto is_reduced = [&](const Digit& digit) { return covers(draft.reduced, digit); };
  constexpr std::int64_t longest_row_of_channels = 4096;
  if (std::ranges::count_if(order, is_reduced) < 2 && extent_of(draft.reduced).nominal() < longest_row_of_channels)
    return false;
  const IndexMap innermost_run(order.rbegin(), std::find_if_not(order.rbegin(), order.rend(), is_reduced));
  return extent_of(innermost_run).nominal() <= warp_size;
}

}  // namespace

int Draft::add(Entry entry) {
  entries.push_back(std::move(entry));
  return count_of(entries) - 1;
}

int Draft::converted(int term, DType dtype) {
  Term source = entries[term].term;
  if (carrier_of(source.dtype) == dtype) return term;
  if (source.kind == Term::Kind::constant) {
    source.dtype = dtype;
    return add({source});
  }
  for (int index = term + 1; index < count_of(entries); ++index) {
    const Term& other = entries[index].term;
    if (other.kind == Term::Kind::cast && other.dtype == dtype && other.operands[0] == term) return index;
  }
  return add({{.kind = Term::Kind::cast, .dtype = dtype, .operands = {term}, .label = source.label}});
}

const std::pair<const std::pair<ValueId, IndexMap>, int>* Draft::find(ValueId value) const {
  const auto entry = terms.lower_bound({value, {}});
  return entry != terms.end() && entry->first.first == value ? &*entry : nullptr;
}

std::optional<IndexMap> memory_order(const Draft& draft) {
  const std::optional<IndexMap> digits = finest_digits(draft);
  if (!digits) return std::nullopt;

  // Each full-size tensor votes for its own memory order, weighted by its element size. In a tie, the first wins.
  std::vector<std::pair<IndexMap, int>> votes{{*digits, 0}};
  const auto vote = [&](const DigitStrides& strides, DType dtype) {
    if (contains(strides_of(strides, *digits), Size(0))) return;
    IndexMap order = *digits;
    std::ranges::stable_sort(order, std::greater{},
                             [&](const Digit& axis_digit) { return stride_of(strides, axis_digit)->nominal(); });
    auto entry = std::find_if(votes.begin() + 1, votes.end(), [&](const auto& other) { return other.first == order; });
    if (entry == votes.end()) entry = votes.emplace(entry, order, 0);
    entry->second += bytes_of(dtype) * (suits_both_layouts(draft, order) ? 8 : 1);
  };
  for (const Draft::Entry& entry : draft.entries) {
    if (entry.term.kind == Term::Kind::load) vote(entry.strides, entry.term.dtype);
  }
  for (const Draft::Write& write : draft.writes) {
    if (write.store.shapes_nest) vote(write.strides, draft.entries[write.store.term].term.dtype);
  }
  return std::ranges::max_element(votes, {}, &std::pair<IndexMap, int>::second)->first;
}

std::optional<Region> finish(const Draft& draft) {
  const std::optional<IndexMap> digits = memory_order(draft);
  if (!digits) return std::nullopt;

  Region region;
  region.extents = map_to_vector(*digits, [](const Digit& axis_digit) { return axis_digit.extent; });
  region.reduced = axes_in(draft.reduced, *digits);
  region.batch_invariant = draft.batch_invariant;
  region.partial_count = draft.partial_count;
  region.nodes = draft.nodes;
  region.joined_roots = draft.joined_roots;
  region.cut_reason = draft.cut_reason;
  for (const Draft::Entry& entry : draft.entries) {
    Term term = entry.term;
    for (const int operand : term.operands) term.axes |= region.terms[operand].axes;
    if (term.kind == Term::Kind::load) {
      term.access.strides = strides_of(entry.strides, *digits);
      term.axes = axes_with_stride(term.access.strides);
    } else if (term.kind == Term::Kind::reduce) {
      term.reduced = axes_in(entry.reduced, *digits);
      if (term.scope == ReductionScope::fold) term.folded = std::exchange(term.reduced, region.reduced);
      term.axes = region.all_axes() & ~term.reduced;
    }
    region.terms.push_back(std::move(term));
  }
  for (const Draft::Write& write : draft.writes) {
    Store& store = region.stores.emplace_back(write.store);
    store.access.strides = strides_of(write.strides, *digits);
    store.axes = axes_with_stride(store.access.strides);
  }
  std::optional<Region> nested = with_loop_nest(std::move(region), draft.segments);
  if (nested && nested->nest.has_columns() && !draft.in_any_layout) nested->batch_invariant = false;
  return nested;
}

}  // namespace normrun
