#pragma once

#include <functional>

#include "compiler/workshop.hpp"

namespace normrun {

/// Has a region store the value into the buffer.
using StoreValue = std::function<void(ValueId value, int buffer)>;

/// The call for a matmul or a collective. Operands are read where they lie if the library can take them there, and
/// are stored otherwise. The result goes straight into an output if that suits.
LibraryCall plan_call(Workshop& workshop, const Program& program, ValueId value, ProductSupport support,
                      const StoreValue& store);

}  // namespace normrun
