// A chain is the microkernels of one tile loop. It is strip-mined: all of them run on one strip before the next, so the
// values that pass between them stay in L1.
#pragma once

#include <memory>
#include <vector>

#include "cpu/loops.hpp"

namespace normrun::cpu {

/// The length of a strip. It also bounds the rounding error, since horizontal sums move to float64 after each strip.
constexpr int groups_per_strip = 64;
/// A transposed tensor is moved this many lines at a time, in strips that are as many times shorter.
constexpr int transposed_lines = 16;
/// A slot is a staging buffer for one strip. A line's last strip may be longer by a group. One group more keeps slots
/// from sharing cache sets.
constexpr int slot_bytes = (groups_per_strip + transposed_lines + 1) * max_group_bytes;

/// The same columns of several lines, in memory and in a slot. Strides are in bytes.
struct StagedLines {
  std::byte* line;
  std::int64_t line_stride;
  std::byte* slot;
  std::int64_t slot_stride;
  std::int64_t lines;
  std::int64_t first;
  int count;
};

/// Copies between memory and a slot where vector loads cannot: strided elements, or a dtype without an opcode.
class GatherScatter {
 public:
  virtual ~GatherScatter() = default;
  /// Copies to the slot, or back if `outwards`.
  virtual void move(const StagedLines& staged, bool outwards) const;
  /// Whether neighbouring lines share cache lines, so that it should get many at once.
  virtual bool transposes() const { return false; }

 private:
  virtual void gather(const std::byte* line, std::int64_t first, int count, std::byte* slot) const = 0;
  virtual void scatter(std::byte* line, std::int64_t first, int count, const std::byte* slot) const = 0;
};

/// Memory that a chain reads or writes, line by line.
struct Stream {
  enum class Kind : std::uint8_t {
    array,      ///< Padded scratch memory, so a group may run past the end of a line.
    uniform,    ///< One element a line.
    tensor,     ///< Contiguous lines. They are staged in the slot if they are shorter than a group, or to align stores.
    indirect,   ///< Always staged in the slot, by `gather_scatter`.
    discarded,  ///< Written to the slot only, because another tile stores the same elements.
  };

  Kind kind = Kind::array;
  bool reads = false;
  bool writes = false;
  bool non_temporal = false;
  int element_bytes = 0;
  std::byte* line = nullptr;
  std::int64_t line_stride = 0;
  /// A load prefetches this many bytes ahead. With 0, the chain picks the distance.
  std::int64_t prefetch_offset = 0;
  /// The end of the tensor. A load may run past a line's end up to here.
  const std::byte* end = nullptr;
  const GatherScatter* gather_scatter = nullptr;
};

struct Chain {
  struct Link {
    MicrokernelFunction function;
    std::vector<StepArguments> arguments;
    /// Owns a function that was generated.
    std::shared_ptr<const void> code{};
  };

  CompiledMicrokernels compiled{};
  std::vector<Link> links;
  /// For values that pass between microkernels. Their cursors follow those of the streams.
  int slots = 0;
  /// A step moves elements within runs of this length, so no strip may end inside one. It is 2 at most, or the line's
  /// length.
  std::int64_t period = 1;
};

/// One thread's memory for a chain: a cursor and a slot for each stream, and for each of the chain's own slots.
struct ChainBuffers {
  std::span<Stream> streams;
  Cursor* cursors;
  std::byte* slots;
};

/// Advances each stream's `line` past the last line.
void run_chain(const Chain& chain, const ChainBuffers& buffers, std::int64_t lines, std::int64_t length);

}  // namespace normrun::cpu
