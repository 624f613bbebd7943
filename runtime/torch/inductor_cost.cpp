#include "torch/inductor_cost.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "partition/reach.hpp"

namespace normrun::torch {
namespace {

using partition::ForeignGraph;
using partition::ForeignOp;
using partition::Island;
using partition::OpId;
using partition::OpKind;
using partition::TensorId;

/// Inductor reads a row up to this long from memory once: it holds it in registers, or finds it in the cache again.
constexpr std::int64_t longest_row = 16384;
/// How much longer Inductor takes than normrun on the benchmark suite, in copies of the island's bytes: for a row
/// norm's backward with its parameter gradients, for a norm that is not along rows, and for one with a join such as
/// RoPE's.
constexpr double gain_with_column_sums = 1.0 / 3;
constexpr double gain_on_channels = 1;
constexpr double gain_with_join = 1;
/// A plan's time over its roofline at which Inductor is likely to win: with no gain, and on top for each unit of gain.
constexpr double most_slowdown = 1.7;
constexpr double most_slowdown_by_gain = 3.3;
/// Inductor's softmax is near the speed of a copy on aligned rows up to this long, and takes over 3 times that on
/// others.
constexpr std::int64_t longest_fast_softmax = 1024;
constexpr double gain_on_other_softmax = 1.0 / 3;
/// Inductor runs Philox for each element of a mask, and normrun for every fourth. That takes Inductor as long as moving
/// this many bytes for each element.
constexpr std::int64_t bytes_for_a_draw = 12;
constexpr double gain_with_dropout = 1.0 / 3;
/// Inductor works out the places in a window for each element, and normrun for each vector.
constexpr double gain_on_window = 2;
/// The GPU's time for a kernel that does next to nothing.
constexpr double least_kernel_microseconds = 1.5;
/// Inductor has fixed costs too, so they do not count against a plan.
constexpr double launch_microseconds = 5;
/// A smaller workspace holds partial sums, or stays in the cache.
constexpr std::int64_t free_workspace = 4 << 20;
/// Fewer bytes take about as long as a launch, and Inductor may need none for them.
constexpr std::int64_t least_bytes_without_norm = 8 << 20;

bool is_along_rows(const ForeignGraph& graph, const ForeignOp& reduction) {
  const partition::ForeignTensor& operand = graph.tensors[reduction.operands[0]];
  std::vector<int> axes = reduction.graph->reduced_axes;
  std::erase_if(axes, [&](int axis) { return (*operand.shape)[axis] == 1; });
  return axes.empty() ||
         (axes.size() == 1 && (*operand.shape)[axes[0]] <= longest_row && operand.strides[axes[0]] <= 1);
}

/// The length of the rows of the island's softmax, forward or backward. It is 0 if Inductor has marked none.
std::int64_t softmax_row(const ForeignGraph& graph, const Island& island) {
  for (const OpId id : island.ops) {
    const ForeignOp& op = graph.ops[id];
    if (op.name == "prims.prepare_softmax_online" && op.kind == OpKind::reduction)
      return (*graph.tensors[op.operands[0]].shape)[op.graph->reduced_axes[0]];
    if (op.name != "prims.fma") continue;
    for (const TensorId operand : op.operands) {
      const ForeignOp& sum = graph.producer_of(operand);
      if (sum.kind == OpKind::reduction) return sum.graph->reduced_elements / graph.tensors[operand].elements();
    }
  }
  return 0;
}

std::int64_t count_draws(const ForeignGraph& graph, const Island& island) {
  std::int64_t count = 0;
  for (const OpId op : island.ops)
    count += graph.ops[op].graph->is_random ? graph.tensors[graph.ops[op].results[0]].elements() : 0;
  return count;
}

/// The CPU has no cost model, and gives 0.
double slowdown_of(const PlanSummary& plan) {
  double expected = -launch_microseconds;
  double roofline = 0;
  for (const PlanSummary::Kernel& kernel : plan.kernels) {
    expected += kernel.expected_microseconds - launch_microseconds;
    roofline += kernel.roofline_microseconds;
  }
  return roofline > 0 ? expected / roofline : 0;
}

/// The tensors that go through memory only because the island ends at them, and the host's ops at their other ends.
struct Cuts {
  std::int64_t bytes = 0;
  std::set<std::string> neighbours;
};

Cuts find_cuts(const ForeignGraph& graph, const Island& island, const std::function<bool(OpId)>& is_taken,
               std::int64_t least_bytes) {
  const auto is_inlined = [&](OpId op) { return graph.ops[op].is_inlined && !is_taken(op); };
  const auto is_cut = [&](TensorId tensor) {
    return graph.tensors[tensor].bytes() >= least_bytes &&
           std::ranges::all_of(graph.readers_through_views(tensor),
                               [&](OpId reader) { return island.ops.contains(reader) || is_inlined(reader); });
  };
  Cuts cuts;
  std::set<TensorId> bases;
  for (const TensorId input : island.inputs) bases.insert(graph.base_of(input));
  for (const TensorId base : bases) {
    if (!is_inlined(graph.tensors[base].producer) || !is_cut(base)) continue;
    cuts.bytes += graph.tensors[base].bytes();
    cuts.neighbours.insert(graph.producer_of(base).name);
  }
  // An output from before a norm's reductions is no cut. It is stored only where that is no dearer than computing it
  // again.
  partition::Ops reductions = island.ops;
  std::erase_if(reductions, [&](OpId op) { return island.has_norm && graph.ops[op].kind != OpKind::reduction; });
  const partition::Ops later = partition::reach(graph, reductions, partition::Direction::to_readers,
                                                [&](OpId op) { return island.ops.contains(op); });
  for (const TensorId output : island.outputs) {
    // Inductor stores a join of norms too.
    const OpId producer = graph.tensors[output].producer;
    if (!later.contains(producer) || graph.ops[producer].kind == OpKind::join || !is_cut(output)) continue;
    cuts.bytes += graph.tensors[output].bytes();
    for (const OpId reader : graph.readers_through_views(output)) {
      if (!island.ops.contains(reader)) cuts.neighbours.insert(graph.ops[reader].name);
    }
  }
  return cuts;
}

std::string why_cuts_lose(const Cuts& cuts) {
  return fmt::format("Inductor fuses it with its neighbours ({}), and normrun cannot",
                     fmt::join(cuts.neighbours, ", "));
}

/// Of the outputs that the island also sums up, as they are or converted. Inductor stores those, and reads them again.
std::int64_t bytes_summed_again(const ForeignGraph& graph, const Island& island) {
  partition::Ops reductions = island.ops;
  std::erase_if(reductions, [&](OpId op) { return graph.ops[op].kind != OpKind::reduction; });
  const partition::Ops summed = partition::reach(graph, reductions, partition::Direction::to_producers, [&](OpId op) {
    return island.ops.contains(op) && graph.ops[op].operands.size() == 1;
  });
  std::int64_t bytes = 0;
  for (const TensorId output : island.outputs) {
    const auto is_summed = [&](OpId reader) { return summed.contains(reader); };
    bytes += std::ranges::any_of(graph.tensors[output].readers, is_summed) ? graph.stored_bytes(output) : 0;
  }
  return bytes;
}

std::string why_slower(double ours, double theirs) {
  return ours > theirs
             ? fmt::format("normrun's plan is expected to take {:.2f} times as long as Inductor", ours / theirs)
             : "";
}

/// Inductor takes a kernel for each result of a batch.
std::string why_inductor_wins_on_batch(const Island& island, const PlanSummary& plan) {
  double ours = 0;
  double theirs = least_kernel_microseconds * static_cast<double>(island.outputs.size());
  for (const PlanSummary::Kernel& kernel : plan.kernels) {
    ours += kernel.expected_microseconds;
    theirs += partition::good_slowdown * kernel.roofline_microseconds;
  }
  return why_slower(ours, theirs);
}

std::int64_t bytes_saved_on_standalone(const ForeignGraph& graph, const ForeignOp& op, std::int64_t bytes) {
  if (op.name != "embedding_backward") return std::llround(gain_on_window * static_cast<double>(bytes));
  // Inductor adds the rows up in a table of float32, which it fills first and converts afterwards.
  const partition::ForeignTensor& table = graph.tensors[op.results[0]];
  return bytes_of(table.dtype) < 4 ? 2 * bytes_of(DType::float32, table.elements()) : 0;
}

/// Inductor is near the speed of a copy here, but for its joins, windows, scatters and random numbers, and for reading
/// again the tensors that it sums up.
std::string why_inductor_wins_without_norm(const ForeignGraph& graph, const Island& island, const PlanSummary& plan,
                                           const Cuts& cuts, std::int64_t bytes, bool has_join) {
  if (std::ranges::all_of(plan.kernels, [](const auto& kernel) { return kernel.roofline_microseconds == 0; }))
    return "it has no norm, and on the CPU no gain is expected without one";
  if (island.is_batch) return why_inductor_wins_on_batch(island, plan);
  if (bytes < least_bytes_without_norm) return "it has no norm, and is too small to pay for a kernel of its own";
  std::int64_t saved = bytes_summed_again(graph, island);
  if (has_join) saved += std::llround(gain_with_join * static_cast<double>(bytes));
  saved = std::max(saved, bytes_for_a_draw * count_draws(graph, island) - bytes);
  if (const ForeignOp& op = graph.ops[*island.group.begin()]; op.kind == OpKind::standalone)
    saved = bytes_saved_on_standalone(graph, op, bytes);
  if (saved == 0) return "it has no norm, and Inductor moves no more bytes for it";
  const auto theirs = static_cast<double>(bytes + saved);
  const double ours = partition::cost_of(plan) / partition::good_slowdown;
  if (ours > theirs) return why_slower(ours, theirs);
  return ours + 2 * static_cast<double>(cuts.bytes) > theirs ? why_cuts_lose(cuts) : "";
}

}  // namespace

std::string why_inductor_wins(const ForeignGraph& graph, const Island& island, const PlanSummary& plan,
                              const std::function<bool(OpId)>& is_taken) {
  std::int64_t bytes = 0;
  std::int64_t largest = 0;
  bool has_images = false;
  for (const auto* side : {&island.inputs, &island.outputs}) {
    for (const TensorId tensor : *side) {
      bytes += graph.stored_bytes(tensor);
      largest = std::max(largest, graph.stored_bytes(tensor));
      has_images |= side == &island.inputs && graph.tensors[tensor].is_image;
    }
  }
  bool has_rows = false;
  bool has_others = false;
  bool has_join = false;
  for (const OpId id : island.ops) {
    const ForeignOp& op = graph.ops[id];
    // Traced strides make rows of what lies across a channels-last tensor.
    if (op.kind == OpKind::reduction) (is_along_rows(graph, op) && !has_images ? has_rows : has_others) = true;
    has_join |= op.kind == OpKind::join && 4 * graph.tensors[op.results[0]].bytes() >= largest;
  }
  if (!island.has_norm) {
    return why_inductor_wins_without_norm(graph, island, plan, find_cuts(graph, island, is_taken, largest / 4), bytes,
                                          has_join);
  }
  double gain = has_join ? gain_with_join : !has_rows ? gain_on_channels : has_others ? gain_with_column_sums : 0;
  const std::int64_t row = softmax_row(graph, island);
  if (row > longest_fast_softmax || row % 16 != 0) gain = std::max(gain, gain_on_other_softmax);
  if (count_draws(graph, island) != 0) gain = std::max(gain, gain_with_dropout);
  if (row != 0 && gain == 0) return "Inductor runs a softmax of such rows at the speed of a copy";
  if (const double slowdown = slowdown_of(plan); slowdown > most_slowdown + most_slowdown_by_gain * gain)
    return fmt::format("normrun's plan is expected to take {:.1f} times as long as moving its bytes", slowdown);

  // With no rows to stay within, Inductor cannot fuse with the neighbours either without computing them twice.
  const Cuts cuts = has_rows ? find_cuts(graph, island, is_taken, largest / 4) : Cuts();
  // A cut is written and read. Inductor would spill some of the same values, so a spill counts once.
  const std::int64_t spilled = plan.workspace_bytes > std::max(free_workspace, largest / 4) ? plan.workspace_bytes : 0;
  if (static_cast<double>(spilled + 2 * cuts.bytes) <= gain * static_cast<double>(bytes)) return "";
  if (cuts.bytes == 0)
    return fmt::format("normrun's plan passes {} bytes through memory, which is more than it saves", spilled);
  return why_cuts_lose(cuts);
}

}  // namespace normrun::torch
