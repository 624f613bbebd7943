#include "partition/batches.hpp"

#include "base/algorithms.hpp"

namespace normrun::partition {
namespace {

/// Beside the time to read a larger tensor, a launch costs little.
constexpr std::int64_t most_bytes_of_operand = 10 << 20;
/// A batch makes its tensors live longer. This bounds the memory that they add.
constexpr std::int64_t most_bytes_held = 32 << 20;
/// A larger result is computed early only if it is an output, which stays in memory anyway.
constexpr std::int64_t most_bytes_of_temporary = 64 << 10;
constexpr int least_size = 4;

/// Whether it is pointwise work on one small tensor, between ops that cannot take it into their kernels. The host is
/// better at transposing.
bool takes_a_launch(const ForeignGraph& graph, const ForeignOp& op) {
  if (op.kind != OpKind::pointwise || op.reads.size() != 1 || op.graph->is_random ||
      op.graph->document.contains("symbols"))
    return false;
  const auto needs_memory = [](const ForeignOp& other) {
    return other.kind == OpKind::opaque && !other.is_inlined && !other.is_view && !other.mutates;
  };
  const ForeignTensor& operand = graph.tensors[op.reads[0]];
  return operand.bytes() <= most_bytes_of_operand && operand.order == graph.tensors[op.results[0]].order &&
         needs_memory(graph.producer_of(op.reads[0])) &&
         std::ranges::all_of(graph.readers_through_views(op.results[0]),
                             [&](OpId reader) { return needs_memory(graph.ops[reader]); });
}

}  // namespace

std::vector<Island> find_batches(const ForeignGraph& graph, const Ops& candidates) {
  struct Batch {
    Island island;
    std::int64_t held_bytes = 0;
  };
  // By device, epoch, and whether they work on inputs.
  std::map<std::tuple<std::string, int, bool>, std::vector<Batch>> batches;
  for (const OpId id : candidates) {
    const ForeignOp& op = graph.ops[id];
    if (!takes_a_launch(graph, op)) continue;
    const Ops readers = graph.readers_through_views(op.results[0]);
    const bool is_output = !readers.empty() && graph.is_end(*readers.rbegin());
    const bool is_on_input = graph.producer_of(op.reads[0]).reads.empty();
    const std::int64_t result_bytes = graph.tensors[op.results[0]].bytes();
    if (is_on_input ? !is_output && result_bytes > most_bytes_of_temporary : !is_output || readers.size() > 1) continue;
    const std::int64_t held = !is_on_input ? graph.tensors[op.reads[0]].bytes() : is_output ? 0 : result_bytes;
    std::vector<Batch>& alike = batches[{op.device, op.epoch, is_on_input}];
    if (alike.empty() || alike.back().held_bytes + held > most_bytes_held) alike.emplace_back();
    alike.back().held_bytes += held;
    alike.back().island.group.insert(id);
    alike.back().island.outputs.push_back(op.results[0]);
  }
  std::vector<Island> islands;
  for (auto& [key, alike] : batches) {
    for (auto& [island, held_bytes] : alike) {
      island.has_norm = false;
      island.is_batch = true;
      island.ops = island.group;
      island.inputs = graph.inputs_of(island.ops);
      if (count_of(island.outputs) >= least_size) islands.push_back(std::move(island));
    }
  }
  return islands;
}

}  // namespace normrun::partition
