// As among the groups of norms, an op's level counts how often a path to it has left normrun's ops, and a group stays
// on one level. A product of many rows needs its operands in memory, so it begins a level too.
#include "partition/products.hpp"

#include "base/algorithms.hpp"
#include "compiler/region/library_call.hpp"
#include "partition/reach.hpp"

namespace normrun::partition {
namespace {

bool is_product(const ForeignOp& op) { return op.kind == OpKind::product; }
bool has_few_rows(const ForeignOp& op) { return is_product(op) && op.graph->rows <= few_rows_limit; }

class ProductGrouper {
 public:
  /// Takes the products of few rows, or those of many. The others count as the host's.
  ProductGrouper(const ForeignGraph& graph, bool of_few_rows) : graph_(graph), of_few_rows_(of_few_rows) {
    for (const ForeignOp& op : graph.ops) {
      if (!has_few_rows(op)) continue;
      for (const TensorId rows : {op.results[0], op.ports.at("in0")})
        largest_small_ = std::max(largest_small_, graph.tensors[rows].elements());
    }
    int floor = 0;
    int highest = 0;
    for (const ForeignOp& op : graph.ops) {
      if (op.mutates) floor = highest + 1;
      const bool works = can_work(op);
      int level = floor;
      for (const TensorId read : op.reads) {
        const OpId producer = graph.tensors[read].producer;
        const bool leaves = is_working_[producer] && (!works || (is_product(op) && !of_few_rows));
        level = std::max(level, levels_[producer] + (leaves ? 1 : 0));
      }
      is_working_.push_back(works);
      levels_.push_back(level);
      highest = std::max(highest, level);
    }
  }

  std::vector<Ops> find() const {
    std::vector<Ops> groups;
    Ops seen;
    for (OpId op = 0; op < count_of(graph_.ops); ++op) {
      if (!is_working_[op] || !is_product(graph_.ops[op]) || seen.contains(op)) continue;
      Ops group = connected_to(op);
      seen.insert(group.begin(), group.end());
      if (of_few_rows_ || suits_an_epilogue(group)) groups.push_back(std::move(group));
    }
    return groups;
  }

 private:
  bool can_work(const ForeignOp& op) const {
    // Sizes that vary may grow far beyond few rows, and PyTorch may then use TF32, which normrun never does.
    if (is_product(op)) {
      const bool may_use_tf32 =
          graph_.tensors[op.results[0]].dtype == DType::float32 && op.graph->document.contains("symbols");
      return has_few_rows(op) == of_few_rows_ && !may_use_tf32;
    }
    if (op.kind == OpKind::opaque || op.kind == OpKind::constant || op.kind == OpKind::standalone ||
        op.graph->is_random)
      return false;
    if (op.kind == OpKind::view && !is_working_[graph_.tensors[op.operands[0]].producer]) return false;
    const auto is_small = [&](TensorId tensor) { return graph_.tensors[tensor].elements() <= largest_small_; };
    return of_few_rows_ ? std::ranges::all_of(op.results, is_small) && std::ranges::all_of(op.operands, is_small)
                        : !op.moves();
  }

  Ops connected_to(OpId product) const {
    const auto is_peer = [&](OpId op) { return is_working_[op] && levels_[op] == levels_[product]; };
    Ops group{product};
    for (std::size_t known = 0; known != group.size();) {
      known = group.size();
      group = reach(graph_, reach(graph_, group, Direction::to_readers, is_peer), Direction::to_producers, is_peer);
      for (const OpId op : of_few_rows_ ? group : Ops()) {
        if (!is_product(graph_.ops[op])) continue;
        // Products that share their rows share a kernel.
        for (const OpId other : graph_.readers_through_views(graph_.base_of(graph_.ops[op].ports.at("in0")))) {
          if (is_peer(other) && is_product(graph_.ops[other])) group.insert(other);
        }
      }
    }
    return group;
  }

  /// Before a row norm, a slice or a join, the kernel that does those does the elementwise work at no cost.
  bool suits_an_epilogue(const Ops& group) const {
    bool has_work = false;
    for (const OpId id : group) {
      const ForeignOp& op = graph_.ops[id];
      has_work |= !op.is_view && !is_product(op);
      if (op.kind == OpKind::reduction && contains(op.graph->reduced_axes, graph_.tensors[op.operands[0]].order.back()))
        return false;
      for (const TensorId result : op.results) {
        const auto moves_it = [&](OpId reader) { return graph_.ops[reader].moves(); };
        if (std::ranges::any_of(graph_.tensors[result].readers, moves_it)) return false;
      }
    }
    return has_work;
  }

  const ForeignGraph& graph_;
  bool of_few_rows_;
  /// The elements of the largest rows that a product of few rows reads or writes.
  std::int64_t largest_small_ = 0;
  std::vector<bool> is_working_;
  std::vector<int> levels_;
};

/// Whether the tensor is a reduction's result, or comes from one by work on no more elements.
bool follows_statistics(const ForeignGraph& graph, TensorId tensor) {
  const auto is_small_work = [&](OpId id) {
    const ForeignOp& op = graph.ops[id];
    return op.kind != OpKind::opaque && !is_product(op) &&
           graph.tensors[op.results[0]].elements() <= graph.tensors[tensor].elements();
  };
  const auto reduces = [&](OpId op) {
    return graph.ops[op].kind == OpKind::reduction &&
           graph.ops[op].graph->reduced_elements > graph.tensors[tensor].elements();
  };
  const OpId producer = graph.tensors[tensor].producer;
  return is_small_work(producer) &&
         std::ranges::any_of(reach(graph, {producer}, Direction::to_producers, is_small_work), reduces);
}

}  // namespace

std::vector<Island> find_product_islands(const ForeignGraph& graph) {
  // Groups from two sets of levels could wait for each other, so a model gets the kind of which it has more products.
  const auto count = [&](auto is_counted) { return std::ranges::count_if(graph.ops, is_counted); };
  if (2 * count(has_few_rows) > count(is_product))
    return islands_of_groups(graph, ProductGrouper(graph, true).find(), {});
  // What computes an operand stays outside, most often as the end of a norm.
  Ops operands;
  for (const ForeignOp& op : graph.ops) {
    for (const TensorId operand : is_product(op) ? op.operands : std::vector<TensorId>())
      operands.insert(graph.tensors[graph.base_of(operand)].producer);
  }
  std::vector<Island> islands = islands_of_groups(graph, ProductGrouper(graph, false).find(), operands);
  // An island that copies the end of another norm, as of a shortcut's, would leave that norm's statistics to the host.
  std::erase_if(islands, [&](const Island& island) {
    return std::ranges::any_of(island.inputs, [&](TensorId input) { return follows_statistics(graph, input); });
  });
  return islands;
}

std::string why_host_multiplies(const PlanSummary& plan) {
  const auto count = [&](PlanSummary::Multiplier multiplier) {
    return std::ranges::count(plan.kernels, multiplier, &PlanSummary::Kernel::multiplier);
  };
  return count(PlanSummary::Multiplier::own) > count(PlanSummary::Multiplier::library) ? ""
                                                                                       : "a library multiplies as fast";
}

}  // namespace normrun::partition
