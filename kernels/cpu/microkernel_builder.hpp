// Lets a microkernel be written as a formula. A microkernel matches only statements in its own order, so a formula must
// be evaluated in the emitter's order: reductions before stores, and the deeper operand first.
#pragma once

#include "cpu/microkernel.hpp"

namespace normrun::cpu {

/// The dtype of a microkernel's input or output tensor, or `scratch` for a value that passes between microkernels.
enum class Format { float32, float16, bfloat16, scratch };

/// Row norms reduce horizontally, along a line, so a statistic is uniform. NHWC norms reduce vertically, over the
/// lines, so a statistic is a vector.
enum class Direction { horizontal, vertical };

class MicrokernelBuilder {
 public:
  struct Value {
    MicrokernelBuilder* builder = nullptr;
    Source source = Source::none;
  };

  constexpr MicrokernelBuilder(Format input, Format output, Direction direction)
      : input_(input), output_(output), direction_(direction) {}

  constexpr Value uniform() { return {this, Source::uniform}; }
  constexpr Value vector() { return {this, Source::vector}; }
  constexpr Value statistic() { return direction_ == Direction::horizontal ? uniform() : vector(); }
  constexpr Value input() { return input_ == Format::scratch ? vector() : load(input_); }
  /// Loads a second tensor, such as a residual, that has the output's dtype.
  constexpr Value addend() { return load(output_); }

  constexpr void output(Value value) {
    if (output_ == Format::scratch) return keep(value);
    finish(for_format(Opcode::store, output_), value);
  }

  constexpr Value rounded(Value value) {
    if (output_ == Format::float32) return value;
    return step(output_ == Format::float16 ? Opcode::round_float16 : Opcode::round_bfloat16, value);
  }

  constexpr void keep(Value value) { microkernel_.steps[static_cast<int>(value.source)].has_target = true; }
  constexpr void sum(Value a) {
    finish(direction_ == Direction::horizontal ? Opcode::horizontal_sum : Opcode::vertical_sum, a);
  }
  constexpr void sum(Value a, Value b) {
    finish(direction_ == Direction::horizontal ? Opcode::horizontal_dot : Opcode::vertical_dot, a, b);
  }
  constexpr void moments(Value a) {
    direction_ == Direction::horizontal ? finish(Opcode::horizontal_moments, a)
                                        : finish(Opcode::vertical_moments, a, vector());
  }

  constexpr void finish(Opcode opcode, Value a) { keep(step(opcode, a)); }
  constexpr void finish(Opcode opcode, Value a, Value b) { keep(step(opcode, a, b.source)); }

  constexpr Value step(Opcode opcode, Value a, Source b = Source::none, Source c = Source::none) {
    const bool swaps = commutes(opcode) && a.source < b;
    microkernel_.steps[microkernel_.length] = {opcode, swaps ? b : a.source, swaps ? a.source : b, c};
    return {this, static_cast<Source>(microkernel_.length++)};
  }

  constexpr const Microkernel& microkernel() const { return microkernel_; }

 private:
  static constexpr Opcode for_format(Opcode first, Format format) {
    return static_cast<Opcode>(static_cast<int>(first) + static_cast<int>(format));
  }
  constexpr Value load(Format format) { return step(for_format(Opcode::load, format), vector()); }

  Format input_;
  Format output_;
  Direction direction_;
  Microkernel microkernel_;
};

using StepValue = MicrokernelBuilder::Value;

constexpr StepValue apply(Opcode opcode, StepValue a, StepValue b = {}, StepValue c = {}) {
  return a.builder->step(opcode, a, b.source, c.source);
}
constexpr StepValue operator+(StepValue a, StepValue b) { return apply(Opcode::add, a, b); }
constexpr StepValue operator-(StepValue a, StepValue b) { return apply(Opcode::sub, a, b); }
constexpr StepValue operator*(StepValue a, StepValue b) { return apply(Opcode::mul, a, b); }
constexpr StepValue operator/(StepValue a, StepValue b) { return apply(Opcode::div, a, b); }
constexpr StepValue fmadd(StepValue a, StepValue b, StepValue c) { return apply(Opcode::fmadd, a, b, c); }

}  // namespace normrun::cpu
