#include "compiler/simplify/rewriter.hpp"

#include "base/algorithms.hpp"

namespace normrun {

Rewriter::Rewriter(const Program& program, bool across_nodes)
    : result_{.symbols = program.symbols, .bindings = program.bindings, .ranks = program.ranks},
      builder_(result_, across_nodes),
      across_nodes_(across_nodes) {}

Program Rewriter::run(const Program& program, bool across_nodes, const Rule& rule) {
  Rewriter rewriter(program, across_nodes);
  const std::vector<int> uses = count_uses(program);
  std::vector<ValueId> new_ids(uses.size(), -1);
  for (ValueId value = 0; value < count_of(uses); ++value) {
    Instruction instruction = program[value];
    if (uses[value] == 0 && instruction.primitive != Primitive::input) continue;
    for (ValueId& operand : instruction.operands) operand = new_ids[operand];
    rewriter.original_ = value;
    new_ids[value] = rewriter.rewrite(std::move(instruction), rule);
    // If an instruction is replaced by its own operand, that operand loses one reader and gains the instruction's.
    const bool is_dropped = std::ranges::any_of(program[value].operands,
                                                [&](ValueId operand) { return new_ids[operand] == new_ids[value]; });
    rewriter.uses_[new_ids[value]] += uses[value] - (is_dropped ? 1 : 0);
  }
  Program& result = rewriter.result_;
  for (Binding& binding : result.bindings) binding.value = new_ids[binding.value];
  for (const NamedValue& tensor : program.tensors) {
    if (new_ids[tensor.value] >= 0)
      result.tensors.push_back({tensor.name, new_ids[tensor.value], tensor.channels_last});
  }
  return std::move(result);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a rule adds instructions, which may move the original.
ValueId Rewriter::rewrite(Instruction instruction, const Rule& rule) {
  node_ = instruction.node;
  merged_nodes_ = instruction.merged_nodes;
  builder_.begin_node(node_, instruction.dtype);
  const std::optional<Value> replacement = rule(*this, instruction);
  const Value value = replacement ? replacement->named(instruction.label) : builder_.add(instruction);
  Instruction& made = builder_[value.id()];
  made.batch_invariant |= instruction.batch_invariant;
  made.in_any_layout |= instruction.in_any_layout;
  made.is_parameter |= instruction.is_parameter;
  made.is_exact |= instruction.is_exact;
  if (!made.operands.empty()) {
    merged_nodes_.push_back(node_);
    for (const int node : merged_nodes_) {
      if (node != made.node && node >= 0) append_once(made.merged_nodes, node);
    }
  }
  return value.id();
}

std::vector<Value> Rewriter::match(Value x, Pointwise function) {
  const Instruction& source = builder_[x.id()];
  if (source.primitive != Primitive::pointwise || source.function != function || source.dtype != builder_.precision() ||
      (!across_nodes_ && source.node != node_))
    return {};
  return map_to_vector(source.operands, [&](ValueId operand) { return Value(builder_, operand); });
}

bool Rewriter::has_one_use(Value x) const { return !uses_.contains(x.id()) || uses_.at(x.id()) == 1; }

void Rewriter::merge(Value x) {
  merged_nodes_.push_back(builder_[x.id()].node);
  append_all(merged_nodes_, builder_[x.id()].merged_nodes);
}

}  // namespace normrun
