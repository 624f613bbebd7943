// The CPU's kernels are loops that were compiled ahead of time. Each runs one phrase: a few steps of an expression,
// which hand their values on in registers.
#pragma once

#include <array>
#include <cstdint>

namespace normrun::cpu {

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
  negate,
  magnitude,
  root,
  reciprocal,
  round_float32,
  round_float16,
  round_bfloat16,  ///< Like `store_bfloat16`, it takes no signalling NaN...
  quiet,           ///< ...so this goes before it where one could come.
  exponential,
  sigmoid,
  hyperbolic_tangent,
  error_function,

  add,
  multiply,
  minimum,
  maximum,
  equal,
  subtract,
  divide,
  greater,
  greater_equal,
  at_most,  ///< These two are cheaper than `minimum` and `maximum`, for a b that is no NaN.
  at_least,

  product_plus,          ///< a * b + c
  product_minus,         ///< a * b - c
  minus_product,         ///< c - a * b
  product_plus_float32,  ///< Rounded as in a float32 loop, also in a float64 one.
  select,

  call,  ///< The instruction's function of a and b, an element at a time.

  // Along the line, into a `Total`.
  sum_along,
  product_sum_along,
  maximum_along,
  minimum_along,
  moments_along,

  // Across the lines, into an array.
  sum_into,
  product_sum_into,
  maximum_into,
  minimum_into,
  moments_into,  ///< The means go there, and the squared deviations into b.
};

enum class Role { load, store, arithmetic, call, along, into };

constexpr bool is_between(Opcode opcode, Opcode first, Opcode last) { return first <= opcode && opcode <= last; }

constexpr Role role_of(Opcode opcode) {
  if (opcode < Opcode::store) return Role::load;
  if (opcode < Opcode::copy) return Role::store;
  if (opcode < Opcode::call) return Role::arithmetic;
  if (opcode == Opcode::call) return Role::call;
  return opcode < Opcode::sum_into ? Role::along : Role::into;
}

constexpr bool sums_products(Opcode opcode) {
  return opcode == Opcode::product_sum_along || opcode == Opcode::product_sum_into;
}

constexpr int operand_count(Opcode opcode) {
  if (is_between(opcode, Opcode::product_plus, Opcode::select)) return 3;
  return is_between(opcode, Opcode::add, Opcode::call) || sums_products(opcode) || opcode == Opcode::moments_into ? 2
                                                                                                                  : 1;
}

/// Whether a and b may change places.
constexpr bool commutes(Opcode opcode) {
  return is_between(opcode, Opcode::add, Opcode::equal) ||
         is_between(opcode, Opcode::product_plus, Opcode::minus_product) || sums_products(opcode);
}

constexpr bool needs_float32(Opcode opcode) {
  return is_between(opcode, Opcode::load_float16, Opcode::load_boolean) ||
         is_between(opcode, Opcode::store_float16, Opcode::store_float8_e5m2) ||
         is_between(opcode, Opcode::round_float16, Opcode::quiet);
}

/// A float64 loop takes these in float32 too, so that a value has the same bits in both kinds of loop.
constexpr bool computes_in_float32(Opcode opcode) {
  return is_between(opcode, Opcode::exponential, Opcode::error_function) || opcode == Opcode::product_plus_float32;
}

/// Where an operand comes from. From 0 on, it is the result of that step of the phrase.
enum class Source : std::int8_t {
  none = -3,
  uniform,  ///< Memory with one element for each line.
  vector,   ///< Memory with one for each place in the line.
};

/// Of operands that commute, a has the greater source.
struct Step {
  Opcode opcode = Opcode::copy;
  Source a = Source::none;
  Source b = Source::none;
  Source c = Source::none;
  /// Stores and reductions always have a target. Other steps have one if their result must outlast the phrase.
  bool has_target = false;

  friend constexpr bool operator==(const Step&, const Step&) = default;
};

struct Phrase {
  std::array<Step, 24> steps{};
  int length = 0;
};

}  // namespace normrun::cpu
