// A routine is a few compiled loops that take turns on strips of memory short enough for the first-level cache.
#pragma once

#include <vector>

#include "cpu/loops.hpp"

namespace normrun::cpu {

/// After so many groups, sums along a line move on to float64.
constexpr int groups_a_strip = 64;
/// Room for one strip, of which a line's last may be longer by a group.
constexpr int slot_bytes = (groups_a_strip + 1) * most_group_bytes;

/// Moves elements that vectors cannot reach: those that lie apart, or are of a rare dtype.
class Mover {
 public:
  virtual ~Mover() = default;
  virtual void read(const std::byte* line, std::int64_t first, int count, std::byte* slot) const = 0;
  virtual void write(std::byte* line, std::int64_t first, int count, const std::byte* slot) const = 0;
};

/// Memory that a routine goes over, line by line.
struct Stream {
  enum class Kind : std::uint8_t {
    array,      ///< Scratch memory, where a short line may run over.
    uniform,    ///< One element a line.
    tensor,     ///< Side by side. Lines shorter than a group go through the slot.
    indirect,   ///< All goes through the slot, by the mover.
    discarded,  ///< It is written to the slot, and no further.
  };

  Kind kind = Kind::array;
  bool reads = false;
  bool writes = false;
  bool bypasses_cache = false;
  int element_bytes = 0;
  std::byte* line = nullptr;
  std::int64_t line_step = 0;
  /// A load asks the cache for what lies this many bytes further on; with 0, for what the routine reads soon.
  std::int64_t ahead = 0;
  /// Of the tensor. A load may run over a line's end up to here.
  const std::byte* end = nullptr;
  const Mover* mover = nullptr;
};

struct Routine {
  struct Clause {
    Loop loop;
    std::vector<Instruction> code;
  };

  Loops loops{};
  std::vector<Clause> clauses;
  /// For values that one clause hands to another. Their cursors follow those of the streams.
  int slots = 0;
};

/// What a thread lends to a routine: a cursor and a slot for each stream and for each of the routine's own slots.
struct Bench {
  std::span<Stream> streams;
  Cursor* cursors;
  std::byte* slots;
};

/// Leaves each stream's `line` after the last.
void run_routine(const Routine& routine, const Bench& bench, std::int64_t lines, std::int64_t length);

}  // namespace normrun::cpu
