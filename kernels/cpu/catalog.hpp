// All microkernels: one for each opcode, so that any expression runs, then the fused ones.
#pragma once

#include <span>

#include "cpu/fused_microkernels.hpp"

namespace normrun::cpu {

struct Catalog {
  std::array<Microkernel, 300> microkernels{};
  int count = 0;
  /// The single-step microkernels come first.
  int single_steps = 0;

  constexpr void add(const Microkernel& microkernel) { microkernels[count++] = microkernel; }
};

/// Adds the opcode with vector operands, and with the common mixes of uniform ones. For any other mix, the emitter
/// first copies the uniform operand to a vector.
constexpr void add_single_steps(Catalog& catalog, Opcode opcode) {
  const auto add = [&](Source a, Source b, Source c) { catalog.add({{Step{opcode, a, b, c, true}}, 1}); };
  const int operands = operand_count(opcode);
  const bool is_arithmetic = role_of(opcode) == Role::arithmetic;
  add(Source::vector, operands > 1 ? Source::vector : Source::none, operands > 2 ? Source::vector : Source::none);
  if (opcode == Opcode::copy) add(Source::uniform, Source::none, Source::none);
  if (is_arithmetic && operands == 2) add(Source::vector, Source::uniform, Source::none);
  if (is_between(opcode, Opcode::sub, Opcode::ge)) add(Source::uniform, Source::vector, Source::none);
  if (operands < 3 || !is_arithmetic) return;
  add(Source::vector, Source::vector, Source::uniform);
  add(Source::vector, Source::uniform, Source::vector);
  add(Source::vector, Source::uniform, Source::uniform);
}

constexpr void add_fused(Catalog& catalog, std::span<const fused::Formula> list, Format input, Format output,
                         Direction direction = Direction::horizontal) {
  for (const fused::Formula formula : list) {
    MicrokernelBuilder builder(input, output, direction);
    formula(builder);
    catalog.add(builder.microkernel());
  }
}

inline constexpr Catalog catalog = [] {
  Catalog all;
  for (int opcode = 0; opcode <= static_cast<int>(Opcode::vertical_moments); ++opcode)
    add_single_steps(all, static_cast<Opcode>(opcode));
  all.single_steps = all.count;
  for (const Format format : {Format::float32, Format::float16, Format::bfloat16}) {
    add_fused(all, fused::of_rows, format, format);
    add_fused(all, fused::prologues, format, Format::scratch);
    add_fused(all, fused::epilogues, Format::scratch, format);
    for (const Direction direction : {Direction::horizontal, Direction::vertical}) {
      add_fused(all, fused::of_channels, format, format, direction);
      add_fused(all, fused::channel_prologues, format, Format::scratch, direction);
    }
  }
  add_fused(all, fused::from_scratch, Format::scratch, Format::scratch);
  return all;
}();

}  // namespace normrun::cpu
