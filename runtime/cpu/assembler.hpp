#pragma once

#include "cpu/recipe.hpp"

namespace normrun::cpu {

/// What a sweep must give.
struct Duties {
  std::vector<int> arrays;
  std::vector<int> reductions;
  std::vector<int> stores;
};

/// Writes the code and the operands of a sweep whose axes, level and line are set.
void assemble(const Recipe& recipe, const Duties& duties, Sweep& sweep);

}  // namespace normrun::cpu
