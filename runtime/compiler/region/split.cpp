#include "compiler/region/split.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun {
namespace {

/// For each term: whether `source` reaches it without passing through `barrier`.
std::vector<bool> reached_from(const Region& region, int source, int barrier = -1) {
  std::vector<bool> reached(region.terms.size());
  for (int index = source; index < count_of(reached); ++index) {
    const auto is_reached = [&](int operand) { return reached[operand]; };
    reached[index] =
        index != barrier && (index == source || std::ranges::any_of(region.terms[index].operands, is_reached));
  }
  return reached;
}

/// The region without the terms that no store needs.
Region pruned(Region region) {
  std::vector<bool> is_needed(region.terms.size());
  for (const Store& store : region.stores) is_needed[store.term] = true;
  for (int index = count_of(is_needed) - 1; index >= 0; --index) {
    for (const int operand : region.terms[index].operands) is_needed[operand] = is_needed[operand] || is_needed[index];
  }
  std::vector<Term> kept;
  std::vector<int> places;
  for (Term& term : region.terms) {
    for (int& operand : term.operands) operand = places[operand];
    places.push_back(count_of(kept));
    if (is_needed[places.size() - 1]) kept.push_back(std::move(term));
  }
  for (Store& store : region.stores) store.term = places[store.term];
  region.terms = std::move(kept);
  return region;
}

/// The last elementwise term that every way from `load` to a store passes through. It may be the load itself.
int last_common_term(const Region& region, int load) {
  const std::vector<int> ready = Passes(region).ready;
  const std::vector<bool> reached = reached_from(region, load);
  for (int index = count_of(reached) - 1; index > load; --index) {
    const Term& term = region.terms[index];
    if (!reached[index] || ready[index] != 0 || term.kind == Term::Kind::reduce || is_packed(term.dtype)) continue;
    const std::vector<bool> bypassing = reached_from(region, load, index);
    if (std::ranges::none_of(region.stores, [&](const Store& store) { return bypassing[store.term]; })) return index;
  }
  return load;
}

int count_full_loads(const Region& region) {
  return static_cast<int>(std::ranges::count_if(
      region.terms, [&](const Term& term) { return term.kind == Term::Kind::load && region.is_full(term.axes); }));
}

}  // namespace

std::optional<SplitRegion> split_after_load(const Region& region, int buffer, std::vector<Buffer>& buffers) {
  const auto load = std::ranges::find_if(
      region.terms, [&](const Term& term) { return term.is_affine_load() && term.access.buffer == buffer; });
  if (load == region.terms.end() || !region.is_full(load->axes) || region.partial_count ||
      std::ranges::any_of(region.stores, &Store::in_place))
    return std::nullopt;
  const int last = last_common_term(region, static_cast<int>(load - region.terms.begin()));
  const Term& term = region.terms[last];

  SplitRegion split{region, region};
  const auto own = std::ranges::find_if(split.rest.stores, [&](const Store& store) {
    return store.term == last && store.access.is_affine() && region.is_full(store.axes);
  });
  const bool is_stored = own != split.rest.stores.end();
  const Store store =
      is_stored ? *own : Store{last, {count_of(buffers), contiguous_strides(region.extents)}, region.all_axes()};
  if (is_stored) split.rest.stores.erase(own);
  split.front.stores = {store};
  split.front.nodes.clear();
  split.rest.terms[last] = {.kind = Term::Kind::load,
                            .dtype = term.dtype,
                            .axes = term.axes,
                            .label = term.label.empty() ? "value" : term.label,
                            .tensor = term.tensor,
                            .access = store.access};
  split = {pruned(std::move(split.front)), pruned(std::move(split.rest))};
  if (split.rest.stores.empty() || count_full_loads(split.rest) >= count_full_loads(region)) return std::nullopt;
  if (!is_stored) buffers.push_back({std::nullopt, term.dtype, element_count(region.extents), -1, term.tensor});
  return split;
}

}  // namespace normrun
