// How the compiled loops are called.
#pragma once

#include <cstddef>
#include <span>

#include "cpu/phrase.hpp"

namespace normrun::cpu {

/// A reduction so far. For moments, `value` is the mean.
struct Total {
  double count;
  double value;
  double squares;

  void merge_moments(const Total& other) {
    const double share = count == 0 ? 1 : other.count / (count + other.count);
    const double gap = other.value - value;
    value += gap * share;
    squares += other.squares + gap * (count * share) * gap;
    count += other.count;
  }
};

/// The memory of one operand in one call.
struct Cursor {
  std::byte* start;
  std::int64_t line_step;
  /// A load asks the cache for what lies this many bytes further on.
  std::int64_t ahead;
  bool bypasses_cache;
};

using ScalarFunction = double (*)(double, double);

/// Which cursors one step of a phrase uses.
struct Instruction {
  std::array<int, 3> operands{};
  int target = 0;
  ScalarFunction function = nullptr;
};

/// What one call goes over. A loop takes a group of elements at a time. It ends a line with a group that overlaps the
/// one before, and takes a whole group of a line that is shorter than one.
struct Strip {
  const Cursor* cursors;
  /// How many lines went into the same reductions before.
  std::int64_t earlier_lines;
  std::int64_t lines;
  std::int64_t length;
};

using Loop = void (*)(const Instruction* code, const Strip& strip);

/// The loops for one precision and instruction set.
struct Loops {
  /// One for each of the first phrases of the catalog; null for one that this precision lacks.
  std::span<const Loop> functions;
  int group;
  int element_bytes;
};

constexpr int cache_line = 64;
/// A group with the widest vectors.
constexpr int most_group_bytes = 128;

Loops loops_for(bool is_float64);
std::span<const Phrase> all_phrases();

/// Makes this thread's stores that bypassed the cache visible to others.
void finish_stores();

/// The instruction set in use: the processor's best, short of the one that the last call of `limit` names.
const char* instruction_set();
/// Takes "avx512", "avx2", "sse4" or "portable", and returns false for any other name.
bool limit_instruction_set(const char* name);

}  // namespace normrun::cpu
