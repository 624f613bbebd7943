// The calling convention of the compiled microkernels, and the choice of instruction set.
#pragma once

#include <cstddef>
#include <span>

#include "cpu/microkernel.hpp"

namespace normrun::cpu {

/// A running reduction in float64. For moments, `value` is the mean and `squares` the sum of squared deviations, and
/// two merge by the parallel form of Welford's update.
struct Accumulator {
  double count;
  double value;
  double squares;

  void merge_moments(const Accumulator& other) {
    const double share = count == 0 ? 1 : other.count / (count + other.count);
    const double gap = other.value - value;
    value += gap * share;
    squares += other.squares + gap * (count * share) * gap;
    count += other.count;
  }
};

/// The memory of one operand in one call. A line is the run of elements that the vectorized loop goes along.
struct Cursor {
  std::byte* start;
  std::int64_t line_stride;
  /// A load prefetches this many bytes ahead.
  std::int64_t prefetch_offset;
  bool non_temporal;
};

/// The operands and the result of a function, for one line. An operand that the function lacks is the same as `a`.
struct Line {
  const void* a;
  const void* b;
  const void* c;
  void* result;
  std::int64_t length;
};
using LineFunction = void (*)(const Line& line);

/// The run-time arguments of one step: indices into `Strip::cursors`, and the function of a `call`.
struct StepArguments {
  std::array<int, 3> operands{};
  int target = 0;
  LineFunction function = nullptr;
};

/// What one call processes: `lines` lines of `length` elements, a group (two vectors) at a time. There is no scalar
/// tail: the last group overlaps the one before it, and a line shorter than a group must be padded to one.
struct Strip {
  const Cursor* cursors;
  /// The lines that earlier calls added to the same vertical reductions.
  std::int64_t earlier_lines;
  std::int64_t lines;
  std::int64_t length;
};

using MicrokernelFunction = void (*)(const StepArguments* arguments, const Strip& strip);

/// The microkernels as compiled for one precision and instruction set.
struct CompiledMicrokernels {
  /// In the catalog's order. It may end after the single steps, and is null where the precision lacks an opcode.
  std::span<const MicrokernelFunction> functions;
  int group;
  int element_bytes;
};

constexpr int cache_line = 64;
/// Two AVX-512 vectors.
constexpr int max_group_bytes = 128;

CompiledMicrokernels microkernels_for(bool is_float64);
std::span<const Microkernel> all_microkernels();

/// A store fence: makes this thread's non-temporal stores visible to others.
void store_fence();

/// The instruction set in use: the processor's best that `limit_instruction_set` allows.
const char* instruction_set();
/// Takes "avx512", "avx2", "sse4" or "portable", and returns false for any other name.
bool limit_instruction_set(const char* name);

}  // namespace normrun::cpu
