#include "compiler/region/hoist_factors.hpp"

#include "base/algorithms.hpp"

namespace normrun {
namespace {

class FactorHoister {
 public:
  FactorHoister(Region& region, const std::vector<bool>& is_sole_copy)
      : region_(region), is_sole_copy_(is_sole_copy), uses_(region.terms.size()) {
    for (const Term& term : region.terms) {
      for (const int operand : term.operands) ++uses_[operand];
    }
    for (const Store& store : region.stores) ++uses_[store.term];
  }

  void run() {
    const int count = count_of(region_.terms);
    for (int index = 0; index < count; ++index) {
      const Term& term = region_.terms[index];
      const bool has_product =
          term.kind == Term::Kind::pointwise && (term.function == Pointwise::mul || is_fma(term.function));
      if (has_product && is_sole_copy_[index] && !hoist(index, 0)) hoist(index, 1);
    }
    if (count_of(region_.terms) != count) restore_order();
  }

 private:
  bool is_invariant(int term) const { return !region_.varies_along_loop(region_.terms[term].axes); }

  /// Tries to hoist the factors of the product `outer`, whose operand `side` is the inner product.
  bool hoist(int outer, int side) {
    const int inner = region_.terms[outer].operands[side];
    const int outer_factor = region_.terms[outer].operands[1 - side];
    if (is_invariant(inner) || !is_invariant(outer_factor)) return false;
    const Term product = region_.terms[inner];
    if (product.kind != Term::Kind::pointwise || product.function != Pointwise::mul || uses_[inner] != 1 ||
        !is_sole_copy_[inner] || product.dtype != region_.terms[outer].dtype)
      return false;
    const int inner_side = is_invariant(product.operands[0]) ? 0 : 1;
    const int inner_factor = product.operands[inner_side];
    if (!is_invariant(inner_factor) || !is_centered(product.operands[1 - inner_side])) return false;
    region_.terms[outer].operands[0] = product.operands[1 - inner_side];
    region_.terms[outer].operands[1] = count_of(region_.terms);
    region_.terms.push_back({.kind = Term::Kind::pointwise,
                             .dtype = product.dtype,
                             .operands = {inner_factor, outer_factor},
                             .axes = region_.terms[inner_factor].axes | region_.terms[outer_factor].axes,
                             .label = "factor",
                             .function = Pointwise::mul});
    return true;
  }

  /// Whether the term is `x - mean`.
  bool is_centered(int index) const {
    const Term& term = region_.terms[index];
    return term.kind == Term::Kind::pointwise && term.function == Pointwise::sub && is_invariant(term.operands[1]);
  }

  /// Restores topological order, and drops the products that are no longer read.
  void restore_order() {
    std::vector<Term> ordered;
    std::vector<int> places(region_.terms.size(), -1);
    const auto place = [&](const auto& self, int index) -> int {
      if (places[index] >= 0) return places[index];
      Term term = region_.terms[index];
      for (int& operand : term.operands) operand = self(self, operand);
      ordered.push_back(std::move(term));
      return places[index] = count_of(ordered) - 1;
    };
    for (int index = 0; index < count_of(uses_); ++index) {
      if (region_.terms[index].kind != Term::Kind::pointwise || uses_[index] != 1) place(place, index);
    }
    for (Store& store : region_.stores) store.term = place(place, store.term);
    region_.terms = std::move(ordered);
  }

  Region& region_;
  const std::vector<bool>& is_sole_copy_;
  /// The number of readers of each term, before any hoisting.
  std::vector<int> uses_;
};

}  // namespace

void hoist_factors(Region& region, const std::vector<bool>& is_sole_copy) {
  // Which terms are sole copies may depend on the batch size, so hoisting would break batch invariance.
  if (!region.batch_invariant) FactorHoister(region, is_sole_copy).run();
}

}  // namespace normrun
