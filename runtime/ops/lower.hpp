#pragma once

#include <map>

#include "program/program.hpp"

namespace normrun {

/// The least and the most that each named symbol may be; the two are equal for a single size.
using SymbolRanges = std::map<std::string, std::pair<std::int64_t, std::int64_t>>;

/// Checks shapes and dtypes at the given sizes and writes the graph in primitives. Leading symbols stay symbolic
/// where the graph allows it, so that kernels serve any batch. With `fuse` off, nodes share no work.
Program lower(const Model& model, const SymbolRanges& dims, bool fuse, int ranks = 1);
DType graph_precision(const Model& model);

/// Which nodes reach an output. Unlike the same question of values, it has one answer on all ranks.
std::vector<bool> find_live_nodes(const Model& model);
/// For writing other graphs: nodes share no work, collectives stay, and all symbols stay symbolic that can.
Program lower_in_general(const Model& model);

}  // namespace normrun
