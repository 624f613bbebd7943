// Draws the border of each group: what it computes again rather than read, and what it must store for others.
#include "partition/islands.hpp"

#include "base/algorithms.hpp"
#include "partition/batches.hpp"
#include "partition/groups.hpp"
#include "partition/reach.hpp"

namespace normrun::partition {
namespace {

class BorderDrawer {
 public:
  /// No island may copy an op of `claimed`.
  BorderDrawer(const ForeignGraph& graph, Ops claimed, OpFilter may_run)
      : graph_(graph), claimed_(std::move(claimed)), may_run_(std::move(may_run)) {}

  std::vector<Island> islands_of(const std::vector<Ops>& groups) {
    for (const Ops& group : groups) claimed_.insert(group.begin(), group.end());
    std::vector<Island> islands = map_to_vector(groups, [&](const Ops& group) {
      return Island{group, with_cheap_producers(group), {}, {}};
    });
    for (const Island& island : islands) claimed_.insert(island.ops.begin(), island.ops.end());
    for (Island& island : islands) choose_outputs(island);
    std::erase_if(islands, [](const Island& island) { return island.outputs.empty(); });
    return islands;
  }

  /// Call it after `islands_of`, so that the norms have the first choice of cheap work.
  std::vector<Island> islands_without_norms(std::vector<Ops> groups) {
    std::erase_if(groups, [&](const Ops& group) {
      return std::ranges::any_of(group, [&](OpId op) { return claimed_.contains(op) && !graph_.ops[op].is_view; });
    });
    std::vector<Island> islands = islands_of(groups);
    for (Island& island : islands) island.has_norm = false;
    return islands;
  }

 private:
  Ops readers_of(OpId op) const { return graph_.readers_through_views(graph_.ops[op].results[0]); }

  /// Adds earlier work that is cheaper to do here than to read, such as a backward pass's recomputation.
  Ops with_cheap_producers(const Ops& group) const {
    const std::vector<TensorId> inputs = graph_.inputs_of(group);
    std::set<TensorId> read(inputs.begin(), inputs.end());
    Ops waiting;
    for (const TensorId input : inputs) waiting.insert(graph_.tensors[input].producer);
    Ops ops = group;
    while (!waiting.empty()) {
      const OpId op = waiting.extract(std::prev(waiting.end())).value();
      if (!is_cheap(op, ops, read) || graph_.ops[op].epoch != graph_.ops[*group.begin()].epoch) continue;
      ops.insert(op);
      for (const TensorId operand : graph_.ops[op].operands) {
        if (read.insert(operand).second) waiting.insert(graph_.tensors[operand].producer);
      }
    }
    return ops;
  }

  /// Whether an island that runs `ops` and has the tensors `read` should run this producer too.
  bool is_cheap(OpId id, const Ops& ops, const std::set<TensorId>& read) const {
    const ForeignOp& op = graph_.ops[id];
    if (contains(std::array{OpKind::opaque, OpKind::reduction, OpKind::standalone}, op.kind) || !may_run_(id))
      return false;
    if (op.kind == OpKind::view) return !op.graph->hides_symbols && !(claimed_.contains(id) && is_stored_view(op));
    const bool is_for_standalone = graph_.ops[*ops.rbegin()].kind == OpKind::standalone;
    if (claimed_.contains(id) || op.graph->is_random || is_for_standalone) return false;
    std::int64_t added = 0;
    for (const TensorId operand : op.operands) added += read.contains(operand) ? 0 : graph_.stored_bytes(operand);
    // A little more than the result's bytes pays for a bias or a scale.
    return std::ranges::includes(ops, readers_of(id)) ||
           (op.kind != OpKind::join && 4 * added <= 5 * graph_.tensors[op.results[0]].bytes());
  }

  /// A reshape into an image cannot be left to the host as a view, since the image is to have another layout.
  bool is_stored_view(const ForeignOp& view) const {
    return view.graph->is_reshape && graph_.tensors[view.results[0]].is_image;
  }

  /// Whether the host would move fewer bytes by computing the op again inside its readers, as it would the residual sum
  /// before a block's last norm, than by reading a stored result. It starts from what it has, or must be given anyway.
  bool is_cheaper_to_repeat(OpId op, const Island& island, const Ops& left_to_host) const {
    const auto is_only_inside = [&](OpId other) {
      const OpId base = graph_.tensors[graph_.base_of(graph_.ops[other].results[0])].producer;
      return island.ops.contains(base) &&
             (!island.group.contains(base) || std::ranges::includes(island.ops, readers_of(base)));
    };
    const Ops work = reach(graph_, {op}, Direction::to_producers, is_only_inside);
    const auto is_repeatable = [&](OpId id) {
      const ForeignOp& step = graph_.ops[id];
      return (step.is_inlined || step.is_view) && !step.graph->is_random;
    };
    if (!std::ranges::all_of(work, is_repeatable)) return false;
    std::int64_t readers = 0;
    for (const OpId reader : readers_of(op)) {
      if (island.ops.contains(reader) && !left_to_host.contains(reader)) continue;
      if (!graph_.ops[reader].is_inlined || (claimed_.contains(reader) && !left_to_host.contains(reader))) return false;
      ++readers;
    }
    std::int64_t sources = 0;
    for (const TensorId input : graph_.inputs_of(work)) sources += graph_.stored_bytes(input);
    return readers * sources < (readers + 1) * graph_.tensors[graph_.ops[op].results[0]].bytes();
  }

  void choose_outputs(Island& island) const {
    // The host runs these too, for its own readers, and so reads their operands.
    Ops left_to_host;
    const auto is_read_outside = [&](TensorId tensor) {
      return std::ranges::any_of(graph_.tensors[tensor].readers, [&](OpId reader) {
        return !island.ops.contains(reader) || left_to_host.contains(reader);
      });
    };
    Ops stored;
    for (const OpId id : reversed(island.group)) {
      const ForeignOp& op = graph_.ops[id];
      if (std::ranges::none_of(op.results, is_read_outside)) continue;
      const bool is_free =
          op.kind == OpKind::view ? !is_stored_view(op) : is_cheaper_to_repeat(id, island, left_to_host);
      (is_free ? left_to_host : stored).insert(id);
    }
    for (const OpId op : stored)
      std::ranges::copy_if(graph_.ops[op].results, std::back_inserter(island.outputs), is_read_outside);
    island.ops = reach(graph_, stored, Direction::to_producers, [&](OpId op) { return island.ops.contains(op); });
    std::erase_if(island.group, [&](OpId op) { return !island.ops.contains(op); });
    island.inputs = graph_.inputs_of(island.ops);
  }

  const ForeignGraph& graph_;
  Ops claimed_;
  OpFilter may_run_;
};

}  // namespace

std::vector<Island> find_islands(const ForeignGraph& graph, const OpFilter& may_run) {
  Ops candidates;
  for (OpId op = 0; op < count_of(graph.ops); ++op) {
    if (graph.ops[op].kind != OpKind::opaque && may_run(op)) candidates.insert(op);
  }
  const Groups groups = find_groups(graph, candidates);
  BorderDrawer drawer(graph, {}, may_run);
  std::vector<Island> islands = drawer.islands_of(groups.with_norms);
  append_all(islands, drawer.islands_without_norms(groups.without_norms));
  for (const Island& island : islands) std::erase_if(candidates, [&](OpId op) { return island.ops.contains(op); });
  append_all(islands, find_batches(graph, candidates));
  return islands;
}

std::vector<Island> islands_of_groups(const ForeignGraph& graph, const std::vector<Ops>& groups, Ops claimed) {
  const auto may_copy = [&](OpId op) { return graph.ops[op].kind != OpKind::product; };
  return BorderDrawer(graph, std::move(claimed), may_copy).islands_of(groups);
}

std::vector<Island> find_norms(const ForeignGraph& graph) {
  std::vector<Island> islands = find_islands(graph, [](OpId /*op*/) { return true; });
  std::erase_if(islands, [](const Island& island) { return !island.has_norm; });
  return islands;
}

std::vector<Island> islands_without_moves(const ForeignGraph& graph, const Island& whole, const Ops& claimed) {
  Ops candidates = whole.group;
  std::erase_if(candidates, [&](OpId op) { return graph.ops[op].moves(); });
  Ops others = claimed;
  std::erase_if(others, [&](OpId op) { return whole.group.contains(op); });
  const auto stays_in_place = [&](OpId op) { return !graph.ops[op].moves(); };
  return BorderDrawer(graph, others, stays_in_place).islands_of(find_groups(graph, candidates).with_norms);
}

}  // namespace normrun::partition
