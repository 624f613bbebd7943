#include "compiler/region/split.hpp"

#include <functional>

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

/// Lets `rest` load a term that `front` computes, from where `front` stores it or else from a new buffer.
void hand_over(int index, Region& front, Region& rest, std::vector<Buffer>& buffers) {
  const Term& term = front.terms[index];
  const auto own = std::ranges::find_if(front.stores, [&](const Store& store) {
    return store.term == index && store.access.is_affine() && store.axes == term.axes && !store.in_place;
  });
  Access access = own != front.stores.end() ? own->access : Access{count_of(buffers), Shape(front.extents.size(), 0)};
  if (own == front.stores.end()) {
    Size elements;
    for (int axis = count_of(front.extents) - 1; axis >= 0; --axis) {
      if (has_axis(term.axes, axis)) access.strides[axis] = std::exchange(elements, elements * front.extents[axis]);
    }
    buffers.push_back({std::nullopt, term.dtype, elements, -1, term.tensor});
    front.stores.push_back({index, access, term.axes});
  }
  rest.terms[index] = {.kind = Term::Kind::load,
                       .dtype = term.dtype,
                       .axes = term.axes,
                       .label = term.label.empty() ? "value" : term.label,
                       .tensor = term.tensor,
                       .access = access};
}

}  // namespace

std::optional<SplitRegion> split_after_load(const Region& region, int buffer, std::vector<Buffer>& buffers) {
  const auto load = std::ranges::find_if(
      region.terms, [&](const Term& term) { return term.is_affine_load() && term.access.buffer == buffer; });
  if (load == region.terms.end() || !region.is_full(load->axes) || region.partial_count ||
      std::ranges::any_of(region.stores, &Store::in_place))
    return std::nullopt;
  const int last = last_common_term(region, static_cast<int>(load - region.terms.begin()));
  const auto stores_last = [&](const Store& store) { return store.term == last; };
  Region front = region;
  Region rest = region;
  front.nodes.clear();
  std::erase_if(front.stores, std::not_fn(stores_last));
  std::erase_if(rest.stores, stores_last);
  hand_over(last, front, rest, buffers);
  rest = pruned(std::move(rest));
  if (rest.stores.empty() || count_full_loads(rest) >= count_full_loads(region)) return std::nullopt;
  return SplitRegion{pruned(std::move(front)), std::move(rest)};
}

std::optional<SplitRegion> split_after_reductions(const Region& region, std::vector<Buffer>& buffers,
                                                  const Capabilities& capabilities) {
  const std::vector<int> ready = Passes(region).ready;
  const auto is_spread = [&](AxisSet axes) { return (axes & region.reduced) != 0; };
  const auto is_later = [&](const Store& store) { return ready[store.term] != 0 && is_spread(store.axes); };
  if (std::ranges::max(ready) != 1) return std::nullopt;
  if (std::ranges::none_of(region.stores, is_later)) return SplitRegion{region, std::nullopt};
  // The rest reads the region's inputs again, so the front may not overwrite them.
  if (std::ranges::any_of(region.stores, [&](const Store& store) { return store.in_place && is_spread(store.axes); }))
    return std::nullopt;

  Region front = region;
  Region rest = region;
  std::erase_if(front.stores, is_later);
  std::erase_if(rest.stores, std::not_fn(is_later));
  std::vector<int> wanted = map_to_vector(rest.stores, [](const Store& store) { return store.term; });
  for (std::size_t next = 0; next < wanted.size(); ++next) {
    const int index = wanted[next];
    const bool is_result = ready[index] != 0 && !is_spread(region.terms[index].axes);
    const bool is_stored = std::ranges::any_of(
        front.stores, [&](const Store& store) { return store.term == index && store.access.is_affine(); });
    if (is_result || (is_stored && region.is_full(region.terms[index].axes))) {
      if (is_packed(region.terms[index].dtype)) return std::nullopt;
      hand_over(index, front, rest, buffers);
    }
    for (const int operand : rest.terms[index].operands) append_once(wanted, operand);
  }
  rest.reduced = 0;
  rest.nest = {};
  rest.joined_roots.clear();
  rest.batch_invariant = false;
  std::optional<Region> nested = with_loop_nest(pruned(std::move(rest)), capabilities);
  if (!nested) return std::nullopt;
  return SplitRegion{pruned(std::move(front)), std::move(nested)};
}

}  // namespace normrun
