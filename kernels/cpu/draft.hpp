// Lets a phrase be written as a formula. Steps come in the order in which the formula is evaluated, which must be the
// assembler's: reductions before stores, and of two operands the deeper first.
#pragma once

#include "cpu/phrase.hpp"

namespace normrun::cpu {

/// How a phrase takes its input or gives its result. `held` is a value that passes between loops in scratch memory.
enum class Format { float32, float16, bfloat16, held };

/// Along a line, statistics are uniform and reductions go along it. Across columns, both are vectors.
enum class Lines { along, across };

class PhraseDraft {
 public:
  struct Value {
    PhraseDraft* draft = nullptr;
    Source source = Source::none;
  };

  constexpr PhraseDraft(Format input, Format output, Lines lines) : input_(input), output_(output), lines_(lines) {}

  constexpr Value uniform() { return {this, Source::uniform}; }
  constexpr Value vector() { return {this, Source::vector}; }
  constexpr Value statistic() { return lines_ == Lines::along ? uniform() : vector(); }
  constexpr Value input() { return input_ == Format::held ? vector() : load(input_); }
  /// A further tensor, which is like the output.
  constexpr Value addend() { return load(output_); }

  constexpr void output(Value value) {
    if (output_ == Format::held) return keep(value);
    finish(for_format(Opcode::store, output_), value);
  }

  constexpr Value rounded(Value value) {
    if (output_ == Format::float32) return value;
    return step(output_ == Format::float16 ? Opcode::round_float16 : Opcode::round_bfloat16, value);
  }

  constexpr void keep(Value value) { phrase_.steps[static_cast<int>(value.source)].has_target = true; }
  constexpr void sum(Value a) { finish(lines_ == Lines::along ? Opcode::sum_along : Opcode::sum_into, a); }
  constexpr void sum(Value a, Value b) {
    finish(lines_ == Lines::along ? Opcode::product_sum_along : Opcode::product_sum_into, a, b);
  }
  constexpr void moments(Value a) {
    lines_ == Lines::along ? finish(Opcode::moments_along, a) : finish(Opcode::moments_into, a, vector());
  }

  constexpr void finish(Opcode opcode, Value a) { keep(step(opcode, a)); }
  constexpr void finish(Opcode opcode, Value a, Value b) { keep(step(opcode, a, b.source)); }

  constexpr Value step(Opcode opcode, Value a, Source b = Source::none, Source c = Source::none) {
    const bool swaps = commutes(opcode) && a.source < b;
    phrase_.steps[phrase_.length] = {opcode, swaps ? b : a.source, swaps ? a.source : b, c};
    return {this, static_cast<Source>(phrase_.length++)};
  }

  constexpr const Phrase& phrase() const { return phrase_; }

 private:
  static constexpr Opcode for_format(Opcode first, Format format) {
    return static_cast<Opcode>(static_cast<int>(first) + static_cast<int>(format));
  }
  constexpr Value load(Format format) { return step(for_format(Opcode::load, format), vector()); }

  Format input_;
  Format output_;
  Lines lines_;
  Phrase phrase_;
};

using PhraseValue = PhraseDraft::Value;

constexpr PhraseValue apply(Opcode opcode, PhraseValue a, PhraseValue b = {}, PhraseValue c = {}) {
  return a.draft->step(opcode, a, b.source, c.source);
}
constexpr PhraseValue operator+(PhraseValue a, PhraseValue b) { return apply(Opcode::add, a, b); }
constexpr PhraseValue operator-(PhraseValue a, PhraseValue b) { return apply(Opcode::subtract, a, b); }
constexpr PhraseValue operator*(PhraseValue a, PhraseValue b) { return apply(Opcode::multiply, a, b); }
constexpr PhraseValue operator/(PhraseValue a, PhraseValue b) { return apply(Opcode::divide, a, b); }
constexpr PhraseValue multiply_add(PhraseValue a, PhraseValue b, PhraseValue c) {
  return apply(Opcode::product_plus, a, b, c);
}

}  // namespace normrun::cpu
