// An op's level counts how often a path to it has left normrun's ops. Groups grow among the ops of one level, so no
// path can leave a group and come back.
#include "partition/groups.hpp"

#include <functional>

#include "base/algorithms.hpp"
#include "partition/reach.hpp"

namespace normrun::partition {
namespace {

class GroupFinder {
 public:
  GroupFinder(const ForeignGraph& graph, const Ops& candidates) : graph_(graph), is_working_(graph.ops.size()) {
    // Constants, and views of the host's tensors, belong to no group: each island has its own copy of them.
    for (const OpId id : candidates) {
      const ForeignOp& op = graph.ops[id];
      is_working_[id] = op.kind == OpKind::view ? is_working_[graph.tensors[op.operands[0]].producer]
                                                : op.kind != OpKind::constant && op.kind != OpKind::standalone;
      if (op.kind == OpKind::standalone) standalone_.push_back({id});
    }
    assign_levels();
    for (const OpId op : candidates) {
      if (is_random(op)) delay_to_first_reader(op);
    }
    for (const OpId op : shared_tables(candidates)) is_working_[op] = false;
    for (const OpId op : candidates) {
      if (is_working_[op]) working_.push_back(op);
    }
  }

  Groups find() {
    std::vector<Ops> groups = group_norms();
    std::ranges::sort(groups, std::greater{}, [&](const Ops& group) { return level_of(group); });
    for (const Ops& group : groups) delay(group);
    groups = group_norms();
    Ops claimed;
    for (const Ops& group : groups) claimed.insert(group.begin(), group.end());
    for (Ops& group : groups) add_riders(group, claimed);
    for (const OpId op : claimed) is_working_[op] = false;
    std::erase_if(working_, [&](OpId op) { return !is_working_[op]; });
    for (const Ops& group : group_around([&](OpId op) { return is_rotation(op); })) delay(group);
    std::vector<Ops> others =
        group_around([&](OpId op) { return is_rotation(op) || is_random(op) || sums_computed_rows(op); });
    for (Ops& group : others) add_riders(group, claimed);
    append_all(others, standalone_);
    return {groups, others};
  }

 private:
  void assign_levels() {
    // For each op, the least level of its readers, and whether they follow normrun's work on that level.
    std::vector<std::pair<int, bool>> passed_on;
    int floor = 0;
    int highest = 0;
    for (OpId id = 0; id < count_of(graph_.ops); ++id) {
      // No read may move past a write, as FSDP makes them in the middle of a graph.
      if (graph_.ops[id].mutates) floor = highest + 1;
      std::pair latest{floor, false};
      for (const TensorId read : graph_.ops[id].reads) latest = std::max(latest, passed_on[producer(read)]);
      const auto [level, follows_work] = latest;
      levels_.push_back(level);
      passed_on.emplace_back(level + (follows_work && !is_working_[id] ? 1 : 0), is_working_[id]);
      highest = std::max(highest, passed_on.back().first);
    }
  }

  /// A dropout's mask needs only a seed, which is there from the start.
  void delay_to_first_reader(OpId op) {
    std::set<int> levels;
    for (const OpId id : graph_.tensors[graph_.ops[op].results[0]].readers) {
      if (graph_.is_end(id)) continue;
      const bool can_share = is_working_[id] && graph_.ops[id].epoch == graph_.ops[op].epoch;
      levels.insert(can_share ? levels_[id] : levels_[op]);
    }
    if (!levels.empty()) levels_[op] = *levels.begin();
  }

  OpId producer(TensorId tensor) const { return graph_.tensors[tensor].producer; }
  int level_of(const Ops& group) const { return levels_[*group.begin()]; }
  bool is_reduction(OpId op) const { return graph_.ops[op].kind == OpKind::reduction; }
  bool is_random(OpId op) const { return graph_.ops[op].graph->is_random; }
  bool is_peer(OpId op, int level) const { return is_working_[op] && levels_[op] == level; }
  std::int64_t elements_of(OpId op) const { return graph_.tensors[graph_.ops[op].results[0]].elements(); }

  Ops peers(const Ops& starts, Direction direction) const {
    return reach(graph_, starts, direction, [&, level = level_of(starts)](OpId op) { return is_peer(op, level); });
  }

  /// The elements that a seed passes over. In its group, a tensor of that many counts as large.
  std::int64_t elements_passed(OpId seed) const {
    return is_reduction(seed) ? graph_.ops[seed].graph->reduced_elements : elements_of(seed);
  }

  /// The elements of the largest tensor that the group reduces.
  std::int64_t largest_reduced(const Ops& group) const {
    std::int64_t largest = 0;
    for (const OpId op : group) largest = std::max(largest, graph_.ops[op].graph->reduced_elements);
    return largest;
  }

  /// The elements that reading the tensor takes from memory.
  std::int64_t stored_elements(TensorId tensor) const {
    const TensorId base = graph_.base_of(tensor);
    if (graph_.producer_of(base).kind == OpKind::constant) return 0;
    return std::min(graph_.tensors[tensor].elements(), graph_.tensors[base].elements());
  }

  /// Work that the groups of several levels broadcast, as RoPE's angles are. It would join the first of them.
  Ops shared_tables(const Ops& candidates) const {
    Ops tables;
    for (const OpId op : candidates) {
      if (!is_working_[op]) continue;
      std::set<int> levels;
      for (const OpId reader : graph_.readers_through_views(graph_.ops[op].results[0])) {
        const bool broadcasts = graph_.ops[reader].kind == OpKind::pointwise && elements_of(reader) > elements_of(op);
        if (is_working_[reader] && broadcasts) levels.insert(levels_[reader]);
      }
      Ops work = levels.size() > 1 ? peers({op}, Direction::to_producers) : Ops();
      if (largest_reduced(work) == 0) tables.merge(work);
    }
    return tables;
  }

  /// Whether the reduction's result is spread over a tensor as large as the one that it reduced.
  bool is_norm(OpId reduction) const {
    const OpGraph& facts = *graph_.ops[reduction].graph;
    return std::ranges::any_of(peers({reduction}, Direction::to_readers), [&](OpId op) {
      return graph_.ops[op].kind != OpKind::view && elements_of(op) >= facts.reduced_elements;
    });
  }

  /// Whether the op joins, along memory, what comes from slices of a tensor.
  bool is_rotation(OpId id) const {
    const ForeignOp& op = graph_.ops[id];
    if (op.kind != OpKind::join || op.graph->joined_axis != graph_.tensors[op.results[0]].order.back()) return false;
    const std::vector<TensorId> sources = graph_.inputs_of(peers({id}, Direction::to_producers));
    const auto is_slice = [&](OpId other) {
      return graph_.ops[other].kind == OpKind::view && graph_.ops[other].moves();
    };
    return std::ranges::any_of(sources, [&](TensorId source) { return is_slice(producer(source)); }) ||
           std::ranges::any_of(peers({id}, Direction::to_producers), is_slice);
  }

  bool sums_computed_rows(OpId id) const {
    const ForeignOp& op = graph_.ops[id];
    return is_reduction(id) && !contains(op.graph->reduced_axes, graph_.tensors[op.operands[0]].order.back()) &&
           is_peer(producer(graph_.base_of(op.operands[0])), levels_[id]);
  }

  std::vector<Ops> group_norms() const {
    std::vector<Ops> groups = group_around([&](OpId op) { return is_reduction(op); });
    std::erase_if(groups, [&](const Ops& group) {
      return std::ranges::none_of(group, [&](OpId op) { return is_reduction(op) && is_norm(op); });
    });
    return groups;
  }

  /// Seeds share a group if they share work, or read the same large tensor.
  std::vector<Ops> group_around(const std::function<bool(OpId)>& is_seed) const {
    struct Group {
      Ops ops;
      std::set<TensorId> large_bases;
    };
    const auto meet = [](const auto& few, const auto& many) {
      return std::ranges::any_of(few, [&](int id) { return many.contains(id); });
    };
    std::map<int, std::vector<Group>> by_level;
    for (const OpId op : working_) {
      if (!is_seed(op)) continue;
      Group group{peers(peers({op}, Direction::to_readers), Direction::to_producers), {}};
      const std::int64_t large = elements_passed(op);
      for (const TensorId input : graph_.inputs_of(group.ops)) {
        if (stored_elements(input) >= large) group.large_bases.insert(graph_.base_of(input));
      }
      std::erase_if(by_level[levels_[op]], [&](Group& other) {
        if (!meet(group.ops, other.ops) && !meet(group.large_bases, other.large_bases)) return false;
        group.ops.insert(other.ops.begin(), other.ops.end());
        group.large_bases.insert(other.large_bases.begin(), other.large_bases.end());
        return true;
      });
      by_level[levels_[op]].push_back(std::move(group));
    }
    std::vector<Ops> groups;
    for (const auto& [level, on_level] : by_level) {
      for (const Group& group : on_level) groups.push_back(group.ops);
    }
    return groups;
  }

  /// Moves a group up to the level of its first readers, if it can then share their pass. A diffusion transformer's
  /// norm waits in this way for its scale and shift, which come from a matmul.
  void delay(const Ops& group) {
    const Ops moved = reach(graph_, group, Direction::to_readers, [&, level = level_of(group)](OpId op) {
      return is_peer(op, level) && graph_.ops[op].kind == OpKind::view;
    });
    // By level: whether only normrun's ops read the group there, and whether they read a large tensor.
    std::map<int, std::pair<bool, bool>> readers;
    for (const OpId op : moved) {
      for (const TensorId result : graph_.ops[op].results) {
        for (const OpId reader : graph_.tensors[result].readers) {
          if (moved.contains(reader)) continue;
          auto& [can_wait, gains] = readers.try_emplace(levels_[reader], true, false).first->second;
          can_wait &= is_working_[reader] && graph_.ops[reader].epoch == graph_.ops[op].epoch;
          gains |= graph_.tensors[result].elements() >= largest_reduced(group);
        }
      }
    }
    if (readers.empty() || readers.begin()->second != std::pair(true, true)) return;
    for (const OpId op : moved) levels_[op] = readers.begin()->first;
  }

  /// Adds the pointwise work that needs no large tensor but those which the group has anyway.
  void add_riders(Ops& group, Ops& claimed) const {
    const int level = level_of(group);
    const std::int64_t large = largest_reduced(group);
    if (large == 0) return;
    Ops have = group;
    std::set<TensorId> bases;
    for (const TensorId input : graph_.inputs_of(group)) bases.insert(graph_.base_of(input));
    std::vector<OpId> riders;
    for (const OpId op : working_) {
      if (levels_[op] != level || claimed.contains(op) || is_reduction(op)) continue;
      bool is_fed = false;
      bool lacks_operand = false;
      for (const TensorId operand : graph_.ops[op].operands) {
        const bool is_large = stored_elements(operand) >= large;
        const bool is_there =
            have.contains(producer(operand)) ||
            (!is_peer(producer(operand), level) && (!is_large || bases.contains(graph_.base_of(operand))));
        is_fed |= is_large;
        lacks_operand |= !is_there;
      }
      if (!is_fed || lacks_operand) continue;
      riders.push_back(op);
      have.insert(op);
    }
    // What only later groups read is theirs to compute.
    const auto needs_it = [&](OpId reader) {
      return graph_.ops[reader].kind == OpKind::opaque || group.contains(reader);
    };
    for (const OpId rider : reversed(riders)) {
      if (std::ranges::none_of(graph_.tensors[graph_.ops[rider].results[0]].readers, needs_it)) continue;
      group.insert(rider);
      claimed.insert(rider);
    }
  }

  const ForeignGraph& graph_;
  /// Whether each op can be part of a group, and those that can.
  std::vector<bool> is_working_;
  std::vector<OpId> working_;
  std::vector<int> levels_;
  std::vector<Ops> standalone_;
};

}  // namespace

Groups find_groups(const ForeignGraph& graph, const Ops& candidates) { return GroupFinder(graph, candidates).find(); }

}  // namespace normrun::partition
