#pragma once

#include "compiler/fusion/draft.hpp"
#include "compiler/fusion/roots.hpp"

namespace normrun {

/// The state of a fusion in progress: the drafts so far, and where each value is computed or stored.
struct FusionState {
  /// How a buffer is laid out and filled.
  struct BufferInfo {
    MemoryLayout layout;
    /// The draft that writes it; -1 for an input.
    int writer = -1;
  };
  struct ValueInfo {
    bool computed_once = false;
    bool worth_storing = false;
    /// The first draft that computes it.
    int computed_in = -1;
    std::optional<int> buffer{};
    /// It is the operand of a reshape that no index map can express, so its readers always load it from memory.
    bool materialized = false;
    /// The latest drafts that load or compute it.
    std::vector<int> seen_in{};
    /// The graph's name for it, if it has one.
    std::string tensor{};
  };

  FusionState(const Program& program, const Roots& roots);

  /// A piece of the workspace for `value`, contiguous unless a layout is given.
  int add_buffer(ValueId value, std::optional<MemoryLayout> layout = {});
  /// Adds an instruction that is not in the program, such as the sum of a reduction's partials.
  ValueId add_value(Instruction instruction);
  /// The buffer from which later regions load a value. The draft that computes the value gets a store, which is dropped
  /// at the end if no region reads it.
  int buffer_for(ValueId value);

  std::vector<Instruction> instructions;
  std::vector<ValueInfo> values;
  std::vector<Buffer> buffers;
  std::vector<BufferInfo> buffer_infos;
  std::vector<Draft> drafts;
  std::vector<bool> host_bindings;
  int symbol_count;
};

}  // namespace normrun
