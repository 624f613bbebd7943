#include "compiler/region/repeated_work.hpp"

#include "base/algorithms.hpp"

namespace normrun {
namespace {

/// Loading the result takes a few instructions too.
constexpr double min_instructions = 6;
constexpr std::int64_t min_repeats = 16;
/// A GPU issues about so many in the time of one more launch.
constexpr double min_total_instructions = 6e7;

double instructions_of(const Term& term) {
  if (term.kind != Term::Kind::pointwise) return term.kind == Term::Kind::cast ? 1 : 0;
  return is_transcendental(term.function) || term.function == Pointwise::div ? 6 : 1;
}

}  // namespace

std::vector<int> repeated_terms(const Region& region) {
  // The choice depends on the batch size, which a batch-invariant region's schedule may not.
  if (region.batch_invariant) return {};
  const auto elements = static_cast<double>(element_count(region.extents).nominal());
  std::vector<double> work;
  std::vector<bool> needs_this_kernel;
  std::vector<int> repeated;
  for (const Term& term : region.terms) {
    work.push_back(region.varies_along_loop(term.axes) ? instructions_of(term) : 0);
    needs_this_kernel.push_back(term.kind == Term::Kind::reduce || term.kind == Term::Kind::swap);
    for (const int operand : term.operands) {
      work.back() += work[operand];
      needs_this_kernel.back() = needs_this_kernel.back() || needs_this_kernel[operand];
      const std::int64_t repeats = extent_along(region, ~region.terms[operand].axes).nominal();
      if (region.is_full(term.axes) && repeats >= min_repeats && !needs_this_kernel[operand] &&
          work[operand] >= std::max(min_instructions, min_total_instructions / elements))
        append_once(repeated, operand);
    }
  }
  return repeated;
}

}  // namespace normrun
