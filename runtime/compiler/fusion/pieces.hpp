#pragma once

#include <functional>

#include "compiler/fusion/fusion_state.hpp"

namespace normrun {

/// Places one root.
using PlaceRoot = std::function<void(const Root&)>;
/// Puts a value into a buffer of its own.
using Materialize = std::function<void(ValueId)>;

/// Stores a concat or a scatter piece by piece, so that each piece joins the kernel that computes it, and an update
/// skips the pieces that it leaves as they are. Returns false, having placed nothing, if the root is better stored
/// whole.
bool place_in_pieces(FusionState& state, const Program& program, const Root& root, const PlaceRoot& place,
                     const Materialize& materialize);

/// The roots that write zeros into the padding of a blocked output.
std::vector<Root> padding_of(FusionState& state, const Binding& output, int buffer);

}  // namespace normrun
