// A microkernel is a SIMD loop. Its body is a few steps, each one opcode, that pass their values in registers. This
// file describes microkernels; loops.cpp compiles those of the catalog ahead of time.
#pragma once

#include <array>
#include <cstdint>

namespace normrun::cpu {

/// The order matters: the functions below classify opcodes by range.
enum class Opcode : std::uint8_t {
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

  copy,
  neg,
  abs,
  sqrt,
  reciprocal,
  round_float32,
  round_float16,
  round_bfloat16,  ///< Like `store_bfloat16`, it is wrong for a signalling NaN.
  quiet_nan,       ///< Goes before those two where a signalling NaN could reach them.
  exp,
  sigmoid,
  tanh,
  normal_cdf,
  erf,

  add,
  mul,
  min,
  max,
  eq,
  sub,
  div,
  gt,
  ge,
  clamp_max,  ///< Cheaper than `min` and `max`, but b must not be NaN.
  clamp_min,

  fmadd,          ///< a * b + c
  fmsub,          ///< a * b - c
  fnmadd,         ///< c - a * b
  fmadd_float32,  ///< Rounds to float32 even in a float64 microkernel.
  select,

  call,  ///< Calls a `LineFunction`, for work that has no opcode.

  // Reduce each line into one `Accumulator`.
  horizontal_sum,
  horizontal_dot,
  horizontal_max,
  horizontal_min,
  horizontal_call,  ///< Combines the elements with a `LineFunction`.
  horizontal_moments,

  // Reduce each column, over the lines, into an array.
  vertical_sum,
  vertical_dot,
  vertical_max,
  vertical_min,
  vertical_call,
  vertical_moments,  ///< The means go to the target, and the sums of squared deviations to b.
};

enum class Role { load, store, arithmetic, call, horizontal, vertical };

constexpr bool is_between(Opcode opcode, Opcode first, Opcode last) { return first <= opcode && opcode <= last; }

constexpr Role role_of(Opcode opcode) {
  if (opcode < Opcode::store) return Role::load;
  if (opcode < Opcode::copy) return Role::store;
  if (opcode < Opcode::call) return Role::arithmetic;
  if (opcode == Opcode::call) return Role::call;
  return opcode < Opcode::vertical_sum ? Role::horizontal : Role::vertical;
}

constexpr bool is_dot(Opcode opcode) { return opcode == Opcode::horizontal_dot || opcode == Opcode::vertical_dot; }

constexpr int operand_count(Opcode opcode) {
  if (is_between(opcode, Opcode::fmadd, Opcode::call)) return 3;
  return is_between(opcode, Opcode::add, Opcode::clamp_min) || is_dot(opcode) || opcode == Opcode::vertical_moments ? 2
                                                                                                                    : 1;
}

/// Whether a and b may change places.
constexpr bool commutes(Opcode opcode) {
  return is_between(opcode, Opcode::add, Opcode::eq) || is_between(opcode, Opcode::fmadd, Opcode::fnmadd) ||
         is_dot(opcode);
}

constexpr bool needs_float32(Opcode opcode) {
  return is_between(opcode, Opcode::load_float16, Opcode::load_boolean) ||
         is_between(opcode, Opcode::store_float16, Opcode::store_float8_e5m2) ||
         is_between(opcode, Opcode::round_float16, Opcode::quiet_nan);
}

/// A float64 microkernel computes these in float32 too, so that a float32 term has the same bits in both precisions.
constexpr bool computes_in_float32(Opcode opcode) {
  return is_between(opcode, Opcode::exp, Opcode::erf) || opcode == Opcode::fmadd_float32;
}

/// Where an operand comes from. A value of 0 or more is the result of that step of the microkernel.
enum class Source : std::int8_t {
  none = -3,
  uniform,  ///< Memory with one element for each line.
  vector,   ///< Memory with one element for each column.
};

/// Commutative operands are in canonical order, a >= b, so that steps compare equal.
struct Step {
  Opcode opcode = Opcode::copy;
  Source a = Source::none;
  Source b = Source::none;
  Source c = Source::none;
  /// Stores and reductions always write to memory. Other steps do if a later microkernel reads their result.
  bool has_target = false;

  friend constexpr bool operator==(const Step&, const Step&) = default;
};

struct Microkernel {
  std::array<Step, 24> steps{};
  int length = 0;
};

}  // namespace normrun::cpu
