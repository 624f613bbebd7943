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

Access by_axes(const DigitAccess& access, const IndexMap& digits) {
  return *respelled<Shape>(access,
                           [&](const DigitStrides& strides) { return std::optional(strides_of(strides, digits)); });
}

AxisSet axes_in(const IndexMap& set, const IndexMap& digits) {
  AxisSet axes = 0;
  for (int axis = 0; axis < count_of(digits); ++axis) axes |= covers(set, digits[axis]) ? AxisSet{1} << axis : 0;
  return axes;
}

std::optional<IndexMap> finest_digits(const Draft& draft) {
  std::vector<Size> cuts{1};
  append_once(cuts, element_count(draft.shape));
  const auto cut_around = [&](const Digit& digit) {
    append_once(cuts, digit.place);
    append_once(cuts, digit.end());
  };
  const auto cut_for = [&](const DigitAccess& access) {
    for_each_affine(access, [&](const DigitStrides& strides, const Shape& /*offsets*/) {
      for (const auto& strided : strides) cut_around(strided.first);
    });
  };
  for (const Draft::Entry& entry : draft.entries) {
    std::ranges::for_each(entry.accesses, cut_for);
    std::ranges::for_each(entry.reduced, cut_around);
  }
  for (const Draft::Write& write : draft.writes) cut_for(write.access);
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

void Draft::write(Store store, DigitAccess access, DType dtype) {
  if (const Term source = entries[store.term].term; source.dtype != dtype) {
    store.term = add({{.kind = Term::Kind::cast,
                       .dtype = dtype,
                       .operands = {store.term},
                       .label = source.label,
                       .tensor = source.tensor}});
  }
  writes.push_back({std::move(store), std::move(access)});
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
    if (entry.term.kind == Term::Kind::load) vote(entry.accesses[0].strides, entry.term.dtype);
  }
  for (const Draft::Write& write : draft.writes) {
    if (write.store.shapes_nest) vote(write.access.strides, draft.entries[write.store.term].term.dtype);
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
    if (term.has_access()) {
      term.access = by_axes(entry.accesses[0], *digits);
      for (const DigitAccess& other : std::span(entry.accesses).subspan(1))
        term.alternatives.push_back(by_axes(other, *digits));
      for_each_access(term, [&](const Access& access) { term.axes |= axes_of(access); });
    } else if (term.kind == Term::Kind::swap) {
      term.axes |= term.reduced = axes_in(entry.reduced, *digits);
    } else if (term.kind == Term::Kind::reduce) {
      term.reduced = axes_in(entry.reduced, *digits);
      if (term.scope == ReductionScope::fold) term.folded = std::exchange(term.reduced, region.reduced);
      term.axes = region.all_axes() & ~term.reduced;
    }
    region.terms.push_back(std::move(term));
  }
  for (const Draft::Write& write : draft.writes) {
    Store& store = region.stores.emplace_back(write.store);
    store.access = by_axes(write.access, *digits);
    // Under repeated indices, several values go to one element.
    store.axes = axes_of(store.access) | (store.access.has_lookup() ? region.terms[store.term].axes : 0);
  }
  std::optional<Region> nested = with_loop_nest(std::move(region), draft.capabilities);
  if (nested && nested->nest.has_columns() && !draft.in_any_layout) nested->batch_invariant = false;
  return nested;
}

}  // namespace normrun
