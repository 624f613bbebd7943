#pragma once

#include <functional>

#include "compiler/fusion/fusion_state.hpp"

namespace normrun {

/// Has a region store the value into the buffer.
using StoreValue = std::function<void(ValueId value, int buffer)>;

/// The call for a matmul or a collective. Operands are read where they lie if the library can take them there, and
/// are stored otherwise. The result goes straight into an output if that suits.
LibraryCall plan_call(FusionState& state, const Program& program, ValueId value, GemmSupport support,
                      const StoreValue& store);

}  // namespace normrun
