#include "compiler/simplify/sample_sums.hpp"

#include <set>

#include "base/algorithms.hpp"
#include "compiler/simplify/rewriter.hpp"

namespace normrun {
namespace {

/// With fewer pixels, an image is too short a loop.
constexpr std::int64_t least_pixels = 32;

/// Each pair is the shape of a pointwise instruction, and that of an operand before it was broadcast.
std::set<std::pair<Shape, Shape>> find_broadcasts(const Program& program) {
  std::set<std::pair<Shape, Shape>> broadcasts;
  for (const Instruction& instruction : program.instructions) {
    if (instruction.primitive != Primitive::pointwise) continue;
    for (ValueId operand : instruction.operands) {
      while (program[operand].primitive == Primitive::expand) operand = program[operand].operands[0];
      if (!program[operand].is_literal()) broadcasts.emplace(instruction.shape, program[operand].shape);
    }
  }
  return broadcasts;
}

/// For each value: the nominal elements of the largest value that depends on it.
std::vector<std::int64_t> find_largest_readers(const Program& program) {
  std::vector<std::int64_t> largest(program.instructions.size());
  for (ValueId value = count_of(largest) - 1; value >= 0; --value) {
    const std::int64_t own = std::max(largest[value], element_count(program[value].shape).nominal());
    for (const ValueId operand : program[value].operands) largest[operand] = std::max(largest[operand], own);
  }
  return largest;
}

}  // namespace

Program sum_by_samples(const Program& program) {
  const std::set<std::pair<Shape, Shape>> broadcasts = find_broadcasts(program);
  const std::vector<std::int64_t> largest_readers = find_largest_readers(program);
  const auto pixel_axes = [](const Instruction& total) {
    return std::vector(total.axes.begin() + 1, total.axes.end());
  };
  const auto is_split = [&](ValueId value) {
    const Instruction& total = program[value];
    if (total.primitive != Primitive::reduce || total.reduction != Reduction::sum || total.axes.front() != 0)
      return false;
    const Shape& shape = program[total.operands[0]].shape;
    // A norm's own sum stays whole, so that its kernel can hold the tensor between the passes.
    const bool is_norms_own = largest_readers[value] >= element_count(shape).nominal();
    return !is_norms_own && shape[0] != 1 && element_count(total.shape) != 1 &&
           extent_of(shape, pixel_axes(total)).nominal() >= least_pixels &&
           broadcasts.contains({shape, reduced_shape(shape, pixel_axes(total))});
  };
  if (std::ranges::none_of(indices(0, count_of(program.instructions)), is_split)) return program;
  return Rewriter::run(program, true, [&](Rewriter& rewriter, const Instruction& total) -> std::optional<Value> {
    if (!is_split(rewriter.original())) return std::nullopt;
    return sum(sum(rewriter.operand(total, 0), pixel_axes(total)), {0});
  });
}

}  // namespace normrun
