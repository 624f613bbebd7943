#include "compiler/simplify/simplify.hpp"

#include "compiler/simplify/algebra.hpp"
#include "compiler/simplify/contraction.hpp"
#include "compiler/simplify/decisions.hpp"
#include "compiler/simplify/epilogues.hpp"
#include "compiler/simplify/joined_norms.hpp"
#include "compiler/simplify/one_hot_sums.hpp"
#include "compiler/simplify/rotations.hpp"
#include "compiler/simplify/sample_sums.hpp"
#include "compiler/simplify/scatters.hpp"
#include "compiler/simplify/short_sums.hpp"
#include "compiler/simplify/small_integers.hpp"

namespace normrun {

Program simplify(Program program, bool across_nodes, const Capabilities& capabilities) {
  // This comes first, since it matches the exact formulas that ops write, which the other rules would change.
  absorb_epilogues(program, capabilities.gemms, across_nodes);
  if (across_nodes) program = solve_one_hot_sums(program);
  mark_deciding_quotients(program);
  program = resolve_repeated_indices(program, across_nodes, capabilities.most_rivals);
  if (across_nodes) program = unroll_short_sums(sink_joins_of_norms(program));
  if (capabilities.has_flat_loops && across_nodes) program = sum_by_samples(program);
  program = simplify_algebra(program, across_nodes);
  if (capabilities.integers_widen_loops && across_nodes) program = select_small_integers_as_floats(program);
  if (capabilities.swaps != SwapSupport::none && across_nodes) program = recognize_swaps(program);
  if (capabilities.divides_slowly) program = hoist_reciprocals(program, across_nodes);
  return contract_multiply_adds(program, across_nodes);
}

}  // namespace normrun
