#include "compiler/fusion/roots.hpp"

#include <map>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"

namespace normrun {
namespace {

/// Bounds the expression that one root inlines into a kernel. A load weighs more, for its registers and arguments.
constexpr int max_expression_weight = 400;
constexpr int load_weight = 8;
constexpr int max_recomputed_steps = 24;

std::vector<bool> find_computed_once(const Program& program, bool fuse) {
  std::vector<bool> once(program.instructions.size());
  for (const NamedValue& tensor : program.tensors)
    once[tensor.value] = !fuse && !program[tensor.value].operands.empty();
  std::vector<int> weights;
  for (const Instruction& instruction : program.instructions) {
    int weight = instruction.primitive == Primitive::input ? load_weight : 1;
    // A part that a concat repeats is computed once, and stored in each place.
    const bool repeats =
        instruction.primitive == Primitive::concat &&
        std::ranges::count(instruction.operands, instruction.operands[0]) == count_of(instruction.operands);
    for (const ValueId operand : std::span(instruction.operands).first(repeats ? 1 : instruction.operands.size()))
      weight += weights[operand];
    const ValueId value = count_of(weights);
    if (instruction.primitive == Primitive::reduce || instruction.is_library_call() || weight > max_expression_weight)
      once[value] = true;
    weights.push_back(once[value] ? load_weight : weight);
  }
  return once;
}

bool broadcasts(const Instruction& reader, const Instruction& operand) {
  return (reader.primitive == Primitive::pointwise || reader.primitive == Primitive::expand) &&
         element_count(operand.shape) != element_count(reader.shape);
}

bool is_random(const Program& program, ValueId value) {
  while (program[value].primitive == Primitive::cast) value = program[value].operands[0];
  return program[value].primitive == Primitive::random;
}

std::vector<bool> find_worth_storing(const Program& program, const std::vector<bool>& once,
                                     const std::multimap<ValueId, int>& outputs) {
  struct Recomputation {
    std::vector<ValueId> loads;
    int steps = 0;
  };
  std::vector<Recomputation> recomputations;
  std::vector<bool> worth;
  for (const Instruction& instruction : program.instructions) {
    const ValueId value = count_of(recomputations);
    Recomputation recomputation{{}, instruction.is_view() ? 0 : 1};
    for (const ValueId operand : instruction.operands) {
      for (const ValueId load : recomputations[operand].loads) append_once(recomputation.loads, load);
      // Work on a broadcast operand is hoisted out of the loop.
      if (!broadcasts(instruction, program[operand])) recomputation.steps += recomputations[operand].steps;
    }
    double loaded_bytes = 0;
    for (const ValueId load : recomputation.loads) loaded_bytes += static_cast<double>(nominal_bytes(program[load]));
    // A value that is not stored anyway costs a write and a read.
    const auto own_bytes = static_cast<double>(nominal_bytes(instruction));
    const bool saves_bytes = outputs.contains(value) ? loaded_bytes >= own_bytes : loaded_bytes > 2.1 * own_bytes;
    const bool takes_part = instruction.primitive == Primitive::slice || instruction.primitive == Primitive::gather;
    if (takes_part) recomputation.loads = {value};
    worth.push_back(!instruction.is_view() && !takes_part &&
                    (saves_bytes || recomputation.steps > max_recomputed_steps));
    const bool is_loaded = worth.back() || once[value] || instruction.primitive == Primitive::input;
    recomputations.push_back(is_loaded ? Recomputation{{value}, 0} : recomputation);
  }
  return worth;
}

}  // namespace

std::int64_t nominal_bytes(const Instruction& instruction) {
  return bytes_of(instruction.dtype, element_count(instruction.shape).nominal());
}

Roots find_roots(const Program& program, bool fuse) {
  const Extents sizes = program.largest_sizes();
  std::multimap<ValueId, int> outputs;
  std::vector<ValueId> results;
  for (int index = 0; index < count_of(program.bindings); ++index) {
    const Binding& binding = program.bindings[index];
    if (binding.role != Binding::Role::output || element_count(binding.shape).value(sizes) == 0) continue;
    outputs.emplace(binding.value, index);
    results.push_back(binding.value);
  }
  std::ranges::stable_sort(results, std::greater{},
                           [&](ValueId root) { return element_count(program[root].shape).nominal(); });

  // A scatter's store can join a region only if its indices are ready before that region.
  for (ValueId value = count_of(program.instructions) - 1; value >= 0; --value) {
    if (program[value].primitive == Primitive::drop_repeats) results.insert(results.begin(), value);
  }
  results.insert(results.begin(), program.collectives.begin(), program.collectives.end());

  Roots roots;
  roots.computed_once = find_computed_once(program, fuse);
  roots.worth_storing = find_worth_storing(program, roots.computed_once, outputs);

  // A dropout's mask reads no tensor, so its store comes last, to find the region that uses the mask.
  std::vector<Root> masks;
  std::vector<bool> seen(program.instructions.size());
  std::vector<std::pair<ValueId, std::size_t>> path;
  const auto enter = [&](ValueId value) {
    if (!seen[value]) path.emplace_back(value, 0);
    seen[value] = true;
  };
  for (const ValueId root : results) {
    for (enter(root); !path.empty();) {
      const auto [value, next] = path.back();
      if (next < program[value].operands.size()) {
        ++path.back().second;
        enter(program[value].operands[next]);
        continue;
      }
      path.pop_back();
      const auto [first, end] = outputs.equal_range(value);
      const bool has_own_step = program[value].primitive == Primitive::reduce || program[value].is_library_call();
      if (has_own_step || (roots.computed_once[value] && first == end)) roots.order.push_back({value});
      std::vector<Root>& stores = is_random(program, value) && !roots.computed_once[value] ? masks : roots.order;
      for (auto output = first; output != end; ++output) stores.push_back({value, output->second});
    }
  }
  append_all(roots.order, masks);
  return roots;
}

}  // namespace normrun
