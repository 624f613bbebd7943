#pragma once

#include <functional>

#include "compiler/fusion/fusion_state.hpp"

namespace normrun {

/// A callback that makes some region store the value into the buffer.
using StoreValue = std::function<void(ValueId value, int buffer)>;

/// Plans the library call for a matmul or a collective. An operand is read in place if the library accepts its layout,
/// and is stored first otherwise. The result goes straight into an output if that output suits the library.
LibraryCall plan_call(FusionState& state, const Program& program, ValueId value, GemmSupport support,
                      const StoreValue& store);

}  // namespace normrun
