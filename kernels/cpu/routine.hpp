// The CPU's kernel is a small machine. Its one register holds a chunk of eight vectors, and each instruction works on
// all of them, so that a fused expression runs from registers and choosing the next instruction costs next to nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace normrun::cpu {

/// Room for one chunk, with the widest vectors.
constexpr int slot_bytes = 512;

/// `x` is the register; `a`, `b` and `c` are the instruction's streams. Only arithmetic changes `x`.
enum class Opcode : std::uint8_t {
  // Between x and scratch memory
  recall,
  save,
  // Between x and tensors. A float64 routine has only the first of each.
  load,
  load_float16,
  load_bfloat16,
  load_boolean,
  store,
  store_float16,
  store_bfloat16,
  store_boolean,
  store_float8_e4m3,
  store_float8_e5m2,
  round_float32,
  round_float16,
  round_bfloat16,
  // x and a
  add,
  subtract,
  subtract_from,
  multiply,
  divide,
  divide_into,
  minimum,
  maximum,
  at_most,
  at_least,  // Cheaper than the two before, for an a that is no NaN.
  greater,
  less,
  greater_equal,
  less_equal,
  equal,
  // x, a and b
  product_plus,
  product_minus,
  minus_product,  // x * a + b, x * a - b, b - x * a
  select,
  // x alone. A float64 routine has only the first five.
  square,
  negate,
  magnitude,
  root,
  reciprocal,
  exponential,
  sigmoid,
  hyperbolic_tangent,
  error_function,
  // `function` of x and b, an element at a time, through the slot a.
  call,
  // Along the line, through the slot a, into the `Total` b. A product's other factor is c.
  sum_along,
  square_sum_along,
  product_sum_along,
  maximum_along,
  minimum_along,
  moments_along,
  // Across the lines, into a. Moments keep their means there, and their squared deviations in b.
  sum_into,
  product_sum_into,
  maximum_into,
  minimum_into,
  moments_into,
};

struct Instruction {
  Opcode opcode;
  /// Indices into the routine's streams. Slots have negative ones.
  int a = -1;
  int b = -1;
  int c = -1;
  double (*function)(double, double) = nullptr;
};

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
    slot,      ///< The same chunk everywhere.
    array,     ///< Scratch memory, where a line's last chunk may run over.
    uniform,   ///< One element a line.
    tensor,    ///< Side by side. A line's last chunk goes through the slot.
    indirect,  ///< All goes through the slot, by the mover.
  };

  /// The machine's own: the element at `position` in this line is at `cursor + position * step`.
  std::byte* cursor = nullptr;
  std::int64_t step = 0;

  /// A load asks the cache for what lies this many bytes further on.
  std::int64_t ahead = 0;
  bool bypasses_cache = false;
  Kind kind = Kind::slot;
  bool reads = false;
  bool writes = false;
  /// 0 for a `Total`.
  int element_bytes = 0;
  std::byte* line = nullptr;
  std::int64_t line_step = 0;
  /// Of the tensor. A load may run over a line's end up to here.
  const std::byte* end = nullptr;
  std::byte* slot = nullptr;
  const Mover* mover = nullptr;
};

struct Routine {
  std::span<const Instruction> code;
  bool is_float64;
  /// The slots lie before the first.
  std::span<Stream> streams;
  /// Running it twice on an element does no harm.
  bool is_repeatable;
};

/// Leaves each stream's `line` after the last.
void run_routine(const Routine& routine, std::int64_t lines, std::int64_t length);
/// Makes this thread's stores that bypassed the cache visible to others.
void finish_stores();

/// The instruction set in use: the processor's best, short of the one that the last call of `limit` names.
const char* instruction_set();
/// Takes "avx512", "avx2", "sse4" or "portable", and returns false for any other name.
bool limit_instruction_set(const char* name);

}  // namespace normrun::cpu
