#pragma once

#include "compiler/fusion/draft.hpp"
#include "compiler/fusion/roots.hpp"

namespace normrun {

/// The state of a fusion in progress: the drafts so far, and where each value is computed or stored.
struct FusionState {
  /// How a buffer is laid out and filled.
  struct BufferInfo {
    MemoryLayout layout;
    /// The last draft that writes it; -1 for an input.
    int writer = -1;
    std::int64_t blocked_pitch = 0;
    /// An output is written into it.
    bool is_updated = false;
  };
  struct ValueInfo {
    bool computed_once = false;
    bool worth_storing = false;
    /// The first draft that computes it.
    int computed_in = -1;
    std::optional<int> buffer{};
    /// Its readers always load it from memory, as where it is reshaped in a way that no index map can express.
    bool materialized = false;
    /// It is a concat that swaps two halves, and no kernel can do that among its threads.
    bool is_swapped_in_memory = false;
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
  Location location_of(int buffer) const;
  /// Records that the whole value is in the buffer, from which all its readers load it.
  void set_materialized(ValueId value, int buffer);

  std::vector<Instruction> instructions;
  std::vector<ValueInfo> values;
  std::vector<Buffer> buffers;
  std::vector<BufferInfo> buffer_infos;
  std::vector<Draft> drafts;
  std::vector<bool> host_bindings;
  int symbol_count;
  bool swaps_neighbours = false;
};

}  // namespace normrun
