// The phrases that have a loop: each opcode by itself, so that any expression runs, and the formulas.
#pragma once

#include <span>

#include "cpu/formulas.hpp"

namespace normrun::cpu {

struct Catalog {
  std::array<Phrase, 300> phrases{};
  int count = 0;
  /// The phrases of one step come first.
  int single_steps = 0;

  constexpr void add(const Phrase& phrase) { phrases[count++] = phrase; }
};

/// With the uniform operands that are common. Others are first copied to a vector.
constexpr void add_single_steps(Catalog& catalog, Opcode opcode) {
  const auto add = [&](Source a, Source b, Source c) { catalog.add({{Step{opcode, a, b, c, true}}, 1}); };
  const int operands = operand_count(opcode);
  const bool is_arithmetic = role_of(opcode) == Role::arithmetic;
  add(Source::vector, operands > 1 ? Source::vector : Source::none, operands > 2 ? Source::vector : Source::none);
  if (opcode == Opcode::copy) add(Source::uniform, Source::none, Source::none);
  if (is_arithmetic && operands == 2) add(Source::vector, Source::uniform, Source::none);
  if (is_between(opcode, Opcode::subtract, Opcode::greater_equal)) add(Source::uniform, Source::vector, Source::none);
  if (operands < 3) return;
  add(Source::vector, Source::vector, Source::uniform);
  add(Source::vector, Source::uniform, Source::vector);
  add(Source::vector, Source::uniform, Source::uniform);
}

constexpr void add_formulas(Catalog& catalog, std::span<const formulas::Formula> list, Format input, Format output,
                            Lines lines = Lines::along) {
  for (const formulas::Formula formula : list) {
    PhraseDraft draft(input, output, lines);
    formula(draft);
    catalog.add(draft.phrase());
  }
}

inline constexpr Catalog catalog = [] {
  Catalog all;
  for (int opcode = 0; opcode <= static_cast<int>(Opcode::moments_into); ++opcode)
    add_single_steps(all, static_cast<Opcode>(opcode));
  all.single_steps = all.count;
  for (const Format format : {Format::float32, Format::float16, Format::bfloat16}) {
    add_formulas(all, formulas::of_rows, format, format);
    add_formulas(all, formulas::heads, format, Format::held);
    add_formulas(all, formulas::tails, Format::held, format);
    for (const Lines lines : {Lines::along, Lines::across}) {
      add_formulas(all, formulas::of_channels, format, format, lines);
      add_formulas(all, formulas::heads_of_channels, format, Format::held, lines);
    }
  }
  add_formulas(all, formulas::middles, Format::held, Format::held);
  return all;
}();

}  // namespace normrun::cpu
