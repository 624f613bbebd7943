#include "partition/partition.hpp"

#include "api/internals.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "partition/products.hpp"
#include "partition/reach.hpp"

namespace normrun::partition {
namespace {

/// An island's plan, or the cause of its failure. Equal islands share one.
struct Trial {
  PlanSummary plan;
  std::string failure;
};

struct Candidate {
  Decision decision;
  const Trial* trial = nullptr;
};

/// An island with its slices and joins, and what remains of it without them.
struct Alternatives {
  Candidate whole;
  std::vector<Candidate> parts;
};

class Chooser {
 public:
  Chooser(const ForeignGraph& graph, const Options& options, const Objection& objection)
      : graph_(graph), options_(options), objection_(objection) {}

  std::vector<Decision> choose() {
    if (std::ranges::find(graph_.ops, OpKind::product, &ForeignOp::kind) != graph_.ops.end()) return choose_products();
    const std::vector<Island> islands =
        find_islands(graph_, [&](OpId op) { return !objection_ || !is_slow_on_cpu(op); });
    Ops claimed;
    for (const Island& island : islands) {
      if (!island.has_norm) continue;
      claimed.insert(island.group.begin(), island.group.end());
      taken_.insert(island.ops.begin(), island.ops.end());
    }
    std::vector<Alternatives> all = map_to_vector(islands, [&](const Island& island) {
      const bool moves =
          island.has_norm && std::ranges::any_of(island.ops, [&](OpId op) { return graph_.ops[op].moves(); });
      const std::vector<Island> parts = moves ? islands_without_moves(graph_, island, claimed) : std::vector<Island>();
      return Alternatives{candidate_for(island),
                          map_to_vector(parts, [&](const Island& part) { return candidate_for(part); })};
    });
    plan_all();
    std::vector<Decision> decisions;
    for (Alternatives& alternatives : all) {
      for (Candidate& candidate : best_of(alternatives)) decisions.push_back(std::move(candidate.decision));
    }
    add_lone_reductions(decisions);
    return decisions;
  }

 private:
  std::vector<Decision> choose_products() {
    std::vector<Candidate> candidates =
        map_to_vector(find_product_islands(graph_), [&](const Island& island) { return candidate_for(island); });
    plan_all();
    return map_to_vector(candidates, [&](Candidate candidate) {
      if (const Trial* const trial = candidate.trial)
        candidate.decision.reason =
            !trial->failure.empty() || !objection_ ? trial->failure : why_host_multiplies(trial->plan);
      return candidate.decision;
    });
  }

  /// The CPU's kernels are slow on integers, and on most joins whose parts alternate along memory.
  bool is_slow_on_cpu(OpId id) const {
    const ForeignOp& op = graph_.ops[id];
    if (op.device != "cpu" || !options_.arch.empty()) return false;
    const auto holds_integers = [&](TensorId tensor) { return graph_.tensors[tensor].dtype == DType::int64; };
    return std::ranges::any_of(op.operands, holds_integers) || std::ranges::any_of(op.results, holds_integers) ||
           (op.kind == OpKind::join && op.graph->joined_axis == graph_.tensors[op.results[0]].order.back());
  }

  Candidate candidate_for(const Island& island) {
    Candidate candidate{{island}};
    try {
      candidate.decision.graph = graph_of(graph_, island);
      const std::string& device = graph_.ops[*island.group.begin()].device;
      candidate.trial = &trials_[{candidate.decision.graph->document.dump(), device}];
    } catch (const Error& error) {
      candidate.decision.reason = error.what();
    }
    return candidate;
  }

  void plan_all() {
    const auto entries = map_to_vector(keys_of(trials_), [&](const auto& key) { return trials_.find(key); });
    parallel_for(count_of(entries), 1, [&](std::int64_t index, std::int64_t /*end*/) {
      auto& [key, trial] = *entries[index];
      Options options = options_;
      options.device = key.second;
      try {
        const Plan plan = Internals::compile(Graph::parse(key.first, "region"), options, {.is_dry_run = true});
        trial.plan = Internals::state_of(plan).prepared->executable->summary();
      } catch (const Error& error) {
        trial.failure = error.what();
      }
    });
  }

  /// `left` has the ops that go back to the host if this candidate is chosen.
  void judge(Candidate& candidate, const Ops& left) const {
    if (candidate.trial == nullptr) return;
    const auto is_taken = [&](OpId op) { return taken_.contains(op) && !left.contains(op); };
    candidate.decision.reason = candidate.trial->failure;
    if (candidate.decision.reason.empty() && objection_)
      candidate.decision.reason = objection_(graph_, candidate.decision.island, candidate.trial->plan, is_taken);
  }

  /// The cost of these ops as one kernel of the host's, in the unit of `cost_of`. Views are free.
  double host_cost_of(const Ops& ops) const {
    std::set<TensorId> moved;
    const auto is_computed_here = [&](TensorId tensor) {
      return ops.contains(graph_.tensors[graph_.base_of(tensor)].producer);
    };
    for (const OpId id : ops) {
      const ForeignOp& op = graph_.ops[id];
      if (op.is_view) continue;
      for (const TensorId operand : op.operands) {
        if (!is_computed_here(operand)) moved.insert(graph_.base_of(operand));
      }
      for (const TensorId result : op.results) {
        if (!std::ranges::includes(ops, graph_.readers_through_views(result))) moved.insert(result);
      }
    }
    double bytes = 0;
    for (const TensorId tensor : moved) bytes += static_cast<double>(graph_.stored_bytes(tensor));
    return good_slowdown * bytes;
  }

  std::vector<Candidate> best_of(Alternatives& alternatives) const {
    auto& [whole, parts] = alternatives;
    judge(whole, {});
    if (parts.empty() || (!objection_ && whole.decision.reason.empty())) return {whole};
    Ops left = whole.decision.island.group;
    for (const Candidate& part : parts)
      std::erase_if(left, [&](OpId op) { return part.decision.island.ops.contains(op); });
    for (Candidate& part : parts) judge(part, left);
    const auto is_taken = [](const Candidate& candidate) { return candidate.decision.reason.empty(); };
    if (!is_taken(whole)) return parts;
    if (!std::ranges::all_of(parts, is_taken)) return {whole};
    double cost_apart = host_cost_of(left);
    for (const Candidate& part : parts) cost_apart += cost_of(part.trial->plan);
    return cost_of(whole.trial->plan) <= cost_apart ? std::vector{whole} : parts;
  }

  /// Why a reduction is in no island. The op that would spread its result may be one that was refused.
  std::string reason_for_lone(OpId reduction) const {
    const Ops followers = reach(graph_, {reduction}, Direction::to_readers,
                                [&](OpId op) { return graph_.ops[op].kind != OpKind::opaque; });
    Ops refused;
    for (const OpId op : followers) {
      for (const TensorId result : graph_.ops[op].results) {
        std::ranges::copy_if(graph_.tensors[result].readers, std::inserter(refused, refused.end()),
                             [&](OpId reader) { return !graph_.ops[reader].refusal.empty(); });
      }
    }
    if (refused.empty()) return "it is no part of a norm";
    return fmt::format("{} reads it, and {}", graph_.ops[*refused.begin()].name, graph_.ops[*refused.begin()].refusal);
  }

  void add_lone_reductions(std::vector<Decision>& decisions) const {
    Ops decided;
    for (const Decision& decision : decisions) decided.insert(decision.island.ops.begin(), decision.island.ops.end());
    for (OpId op = 0; op < count_of(graph_.ops); ++op) {
      if (graph_.ops[op].kind == OpKind::reduction && !decided.contains(op))
        decisions.push_back({.island = {{op}, {op}, {}, {}}, .reason = reason_for_lone(op)});
    }
  }

  const ForeignGraph& graph_;
  const Options& options_;
  const Objection& objection_;
  /// The ops of all islands with norms.
  Ops taken_;
  /// By graph and device.
  std::map<std::pair<std::string, std::string>, Trial> trials_;
};

}  // namespace

double cost_of(const PlanSummary& plan) {
  double cost = 0;
  for (const PlanSummary::Kernel& kernel : plan.kernels) {
    const double slowdown =
        kernel.roofline_microseconds > 0 ? kernel.expected_microseconds / kernel.roofline_microseconds : 1;
    cost += std::max(slowdown, 1.0) * static_cast<double>(kernel.bytes);
  }
  return cost;
}

std::vector<Decision> choose_islands(const ForeignGraph& graph, const Options& options, const Objection& objection) {
  return Chooser(graph, options, objection).choose();
}

}  // namespace normrun::partition
