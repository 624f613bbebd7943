#pragma once

#include "cpu/tile_program.hpp"

namespace normrun::cpu {

/// What a tile loop must produce: terms for the arrays and reductions, and indices into `Region::stores`.
struct LoopOutputs {
  std::vector<int> arrays;
  std::vector<int> reductions;
  std::vector<int> stores;
};

/// Fills in the operands and microkernels of a tile loop whose axes, pass and line are set.
void emit_loop(const TileProgram& program, const LoopOutputs& outputs, TileLoop& loop);

}  // namespace normrun::cpu
