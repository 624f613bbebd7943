#include "compiler/region/share_terms.hpp"

#include <map>

#include "base/algorithms.hpp"

namespace normrun {

void share_terms(Region& region) {
  const auto key_of = [](const Term& term) {
    return std::tuple(term.kind, term.dtype, term.operands, term.access, term.alternatives, term.binding,
                      term.number.bits(), term.size, term.function, term.reduction, term.scope, term.reduced,
                      term.folded);
  };
  std::map<decltype(key_of(region.terms.front())), int> known;
  std::vector<Term> distinct;
  std::vector<int> places;
  for (Term& term : region.terms) {
    for (int& operand : term.operands) operand = places[operand];
    const auto [entry, is_new] = known.emplace(key_of(term), count_of(distinct));
    places.push_back(entry->second);
    if (is_new) distinct.push_back(std::move(term));
  }
  for (Store& store : region.stores) store.term = places[store.term];
  region.terms = std::move(distinct);
}

}  // namespace normrun
