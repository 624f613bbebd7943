#include "compiler/simplify/simplify.hpp"

#include "compiler/simplify/algebra.hpp"
#include "compiler/simplify/contraction.hpp"
#include "compiler/simplify/epilogues.hpp"
#include "compiler/simplify/rotations.hpp"

namespace normrun {

Program simplify(Program program, bool across_nodes, const Capabilities& capabilities) {
  // This comes first, since it matches the exact formulas that ops write, which the other rules would change.
  absorb_epilogues(program, capabilities.gemms, across_nodes);
  program = simplify_algebra(program, across_nodes);
  if (capabilities.swaps_neighbours && across_nodes) program = recognize_swaps(program);
  if (capabilities.divides_slowly) program = hoist_reciprocals(program, across_nodes);
  return contract_multiply_adds(program, across_nodes);
}

}  // namespace normrun
