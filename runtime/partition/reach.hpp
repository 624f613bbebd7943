#pragma once

#include "partition/foreign_graph.hpp"

namespace normrun::partition {

enum class Direction { to_producers, to_readers };

/// The starts, and all ops that can be reached from them through ops that are `passable`.
template <class Passable>
Ops reach(const ForeignGraph& graph, Ops starts, Direction direction, Passable passable) {
  std::vector<OpId> waiting(starts.begin(), starts.end());
  const auto visit = [&](OpId op) {
    if (passable(op) && starts.insert(op).second) waiting.push_back(op);
  };
  while (!waiting.empty()) {
    const ForeignOp& op = graph.ops[waiting.back()];
    waiting.pop_back();
    if (direction == Direction::to_producers) {
      for (const TensorId operand : op.operands) visit(graph.tensors[operand].producer);
    } else {
      for (const TensorId result : op.results) std::ranges::for_each(graph.tensors[result].readers, visit);
    }
  }
  return starts;
}

}  // namespace normrun::partition
