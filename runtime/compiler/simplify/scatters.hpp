#pragma once

#include "program/program.hpp"

namespace normrun {

/// Rewrites the scatters so that no two threads write one element, whatever their indices repeat. A `scatter_add`
/// becomes sums and a lookup. A `scatter` loses its repeated indices first, unless it has at most `most_rivals`, among
/// which a kernel finds the repeats by itself.
Program resolve_repeated_indices(const Program& program, bool across_nodes, int most_rivals);

}  // namespace normrun
