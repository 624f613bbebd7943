// Takes the anchors in order. Each is first drafted as a region of its own, which shows what it reads; it then joins
// an earlier region that holds the same data, if one can take it. A region only loads from those before it.
#include "compiler/fuse.hpp"

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "compiler/call_planner.hpp"
#include "compiler/contraction.hpp"
#include "compiler/epilogues.hpp"
#include "compiler/puller.hpp"
#include "compiler/reductions.hpp"
#include "compiler/updates.hpp"

namespace normrun {
namespace {

// Past these a kernel would spill registers, or take long to compile.
constexpr int most_terms = 320;
constexpr int most_full_loads = 8;
constexpr int most_stores = 32;
constexpr int most_passes = 6;
constexpr int most_candidates = 4;

/// An anchor added to a copy of a draft.
struct Attempt {
  Draft draft;
  int position;
  /// Why it failed; empty if it did not.
  std::string obstacle{};
  std::optional<ValueId> culprit{};
  std::vector<ValueId> computed{};
  int latest_writer = -1;
  /// For a reduction that is only begun: what was taken, and the result's placement.
  std::optional<TakenReduction> partial{};
  Placement kept{};
};

bool is_too_large(const Region& region) {
  const auto full_loads = std::ranges::count_if(
      region.terms, [&](const Term& term) { return term.kind == Term::Kind::load && region.is_full(term.axes); });
  const auto stores = std::ranges::count_if(region.stores, &Store::shapes_frame);
  return count_of(region.terms) > most_terms || full_loads > most_full_loads || stores > most_stores ||
         count_of(Passes(region).passes) > most_passes;
}

class Fuser {
 public:
  Fuser(const Program& program, const Anchors& anchors, bool across_nodes, const Abilities& abilities)
      : program_(program), shop_(program, anchors), across_nodes_(across_nodes), abilities_(abilities) {}

  void place(const Anchor& anchor) {
    if (!anchor.buffer && shop_.instructions[anchor.value].is_library_call()) return place_call(anchor.value);
    if (anchor.buffer && shop_.homes[*anchor.buffer].writer >= 0) return;  // A library has written it.
    Attempt alone = draft_alone(anchor);
    for (const int position : candidates(anchor, alone)) {
      const std::optional<Placement> placement = placement_in(position, alone);
      Attempt joined = placement ? attempt(anchor, shop_.drafts[position], position, *placement)
                                 : Attempt{{}, position, "it covers other elements than the kernel before"};
      if (joined.obstacle.empty()) return commit(anchor, std::move(joined));
      if (alone.draft.cut_reason.empty()) alone.draft.cut_reason = joined.obstacle;
    }
    if (alone.latest_writer >= 0 && shop_.drafts[alone.latest_writer].call)
      alone.draft.cut_reason = "it needs a library's result";
    if (!across_nodes_) alone.draft.cut_reason = "fusion is off";
    if (alone.latest_writer >= 0) last_reader_[alone.latest_writer] = alone.position;
    commit(anchor, std::move(alone));
  }

  /// The stages, each region with the stores that later stages turned out to need.
  Fusion result() && {
    std::vector<Stage> stages;
    std::vector<bool> is_needed =
        map_to_vector(shop_.buffers, [](const Buffer& buffer) { return buffer.binding.has_value(); });
    for (auto draft = shop_.drafts.rbegin(); draft != shop_.drafts.rend(); ++draft) {
      std::optional<Stage> stage = draft->call ? std::optional<Stage>(*draft->call) : trimmed_region(*draft, is_needed);
      if (!stage) continue;
      for (const int buffer : reads_of(*stage)) is_needed[buffer] = true;
      stages.push_back(*std::move(stage));
    }
    std::ranges::reverse(stages);
    return {std::move(shop_.buffers), std::move(stages), shop_.symbol_count};
  }

 private:
  static std::optional<Stage> trimmed_region(const Draft& draft, const std::vector<bool>& is_needed) {
    Draft trimmed = draft;
    std::erase_if(trimmed.writes, [&](const Draft::Write& write) { return !is_needed[write.store.access.buffer]; });
    if (trimmed.writes.empty()) return std::nullopt;
    std::optional<Region> region = finish(trimmed);
    // Without a needless write, axes can merge into a frame that no longer suits the reductions.
    if (!region) region = finish(draft);
    ensure(region.has_value(), "a region lost its frame");
    return *std::move(region);
  }

  void place_call(ValueId value) {
    LibraryCall call = plan_call(shop_, program_, value, abilities_.products, [&](ValueId operand, int buffer) {
      place({operand, buffer});
    });
    shop_.values[value].buffer = call.write;
    shop_.values[value].materialized = true;
    shop_.homes[call.write].writer = count_of(shop_.drafts);
    shop_.drafts.push_back({.shape = {}, .call = std::move(call)});
  }
  bool reduces(const Anchor& anchor) const {
    return !anchor.buffer && shop_.instructions[anchor.value].primitive == Primitive::reduce;
  }

  Attempt draft_alone(const Anchor& anchor) {
    while (true) {
      const Shape shape =
          shop_.instructions[reduces(anchor) ? shop_.instructions[anchor.value].operands[0] : anchor.value].shape;
      Attempt alone =
          attempt(anchor, {shape, abilities_.segments}, count_of(shop_.drafts), whole(element_count(shape)));
      if (alone.obstacle.empty()) return alone;
      ensure(alone.culprit.has_value(), "a single op fits no region");
      const int buffer = shop_.add_buffer(*alone.culprit);
      place({*alone.culprit, buffer});
      shop_.values[*alone.culprit].buffer = buffer;
      shop_.values[*alone.culprit].materialized = true;
    }
  }

  /// `placement` is that of the anchor's elements or, for a reduction, of its operand's.
  Attempt attempt(const Anchor& anchor, Draft draft, int position, const Placement& placement) {
    Attempt result{std::move(draft), position};
    Puller puller(shop_, result.draft, position);
    const std::optional<int> term =
        puller.pull(reduces(anchor) ? shop_.instructions[anchor.value].operands[0] : anchor.value, placement);
    result.culprit = puller.culprit();
    result.computed = puller.computed();
    result.latest_writer = puller.latest_writer();
    if (!term) {
      result.obstacle = puller.obstacle();
    } else if (reduces(anchor)) {
      add_reduction(result, anchor.value, *term, placement);
    } else if (anchor.buffer) {
      const auto strides = strides_under(placement, shop_.homes[*anchor.buffer].layout);
      if (strides) result.draft.writes.push_back({{*term, {*anchor.buffer}}, *strides});
      if (!strides) result.obstacle = reshape_obstacle;
    }
    if (!result.obstacle.empty()) return result;

    const std::optional<Region> region = finish(result.draft);
    if (!region) result.obstacle = "its axes or layout do not suit the kernel before";
    if (region && position < count_of(shop_.drafts) && is_too_large(*region))
      result.obstacle = "the kernel before is full";
    return result;
  }

  void add_reduction(Attempt& attempt, ValueId value, int operand, const Placement& placement) const {
    const Instruction& reduction = shop_.instructions[value];
    const Shape& shape = shop_.instructions[reduction.operands[0]].shape;
    const auto parts = split(placement, shape);
    const auto taken =
        parts ? take_reduction(attempt.draft, reduction, operand, joined(*parts, reduction.axes)) : std::nullopt;
    if (!taken) {
      attempt.obstacle = "it reduces other axes than the kernel before";
      return;
    }
    std::vector<int> kept_axes = indices(0, count_of(shape));
    std::erase_if(kept_axes, [&](int axis) { return contains(reduction.axes, axis); });
    attempt.kept = joined(*parts, kept_axes);
    if (taken->over_batch || !taken->remaining.empty()) {
      attempt.partial = taken;
    } else {
      attempt.draft.terms.emplace(std::pair(value, attempt.kept), taken->term);
      attempt.computed.push_back(value);
    }
  }

  /// The drafts that the anchor might join, those that hold most of its data first.
  std::vector<int> candidates(const Anchor& anchor, const Attempt& alone) const {
    const Size elements = element_count(alone.draft.shape);
    std::map<int, double> shared_bytes;
    if (alone.latest_writer >= 0) shared_bytes[alone.latest_writer] = 0;
    if (const auto sibling = last_reader_.find(alone.latest_writer); sibling != last_reader_.end())
      shared_bytes[sibling->second] = 0;
    if (elements == 1 && alone.latest_writer < 0 && !shop_.drafts.empty()) shared_bytes[count_of(shop_.drafts) - 1] = 0;
    for (const auto& [key, term] : alone.draft.terms) {
      if (extent_of(key.second) != elements) continue;
      for (const int position : shop_.values[key.first].seen_in) {
        if (shared_bytes.contains(position) || element_count(shop_.drafts[position].shape) == elements) {
          shared_bytes[position] += static_cast<double>(nominal_bytes(shop_.instructions[key.first]));
        }
      }
    }
    std::vector<int> positions;
    for (const auto& [position, bytes] : shared_bytes) {
      const Draft& draft = shop_.drafts[position];
      const bool same_node = contains(draft.nodes, shop_.instructions[anchor.value].node);
      if (position >= alone.latest_writer && !draft.call && (across_nodes_ || same_node)) positions.push_back(position);
    }
    std::ranges::sort(positions, std::greater{},
                      [&](int position) { return std::pair(shared_bytes.at(position), position); });
    positions.resize(std::min(count_of(positions), most_candidates));
    return positions;
  }

  /// Where the anchor's own index space lies in an earlier draft.
  std::optional<Placement> placement_in(int position, const Attempt& alone) const {
    const Draft& draft = shop_.drafts[position];
    const Size elements = element_count(alone.draft.shape);
    if (!alone.draft.reduced.empty() && element_count(draft.shape) != elements) return std::nullopt;
    for (auto entry = alone.draft.terms.rbegin(); entry != alone.draft.terms.rend(); ++entry) {
      const auto* shared = extent_of(entry->first.second) == elements ? draft.find(entry->first.first) : nullptr;
      if (shared != nullptr && !shop_.instructions[entry->first.first].is_literal())
        return align(shared->first.second, entry->first.second);
    }
    return elements == 1 || draft.shape == alone.draft.shape ? std::optional(whole(elements)) : std::nullopt;
  }

  void commit(const Anchor& anchor, Attempt attempt) {
    const int position = attempt.position;
    if (position == count_of(shop_.drafts)) shop_.drafts.emplace_back();
    Draft& draft = shop_.drafts[position] = std::move(attempt.draft);
    attempt.computed.push_back(anchor.value);
    for (const ValueId value : attempt.computed) {
      if (const int node = shop_.instructions[value].node; node >= 0) append_once(draft.nodes, node);
      for (const int node : shop_.instructions[value].merged_nodes) append_once(draft.nodes, node);
      if (shop_.values[value].computed_in < 0 && draft.find(value) != nullptr)
        shop_.values[value].computed_in = position;
    }
    for (const auto& [key, term] : draft.terms) {
      if (shop_.instructions[key.first].is_literal()) continue;
      std::vector<int>& seen_in = shop_.values[key.first].seen_in;
      append_once(seen_in, position);
      if (count_of(seen_in) > most_candidates) seen_in.erase(seen_in.begin());
    }
    if (anchor.buffer) {
      shop_.homes[*anchor.buffer].writer = position;
      if (!shop_.values[anchor.value].buffer) shop_.values[anchor.value].buffer = anchor.buffer;
    }
    if (attempt.partial) finish_reduction(anchor.value, position, *attempt.partial, attempt.kept);
  }

  /// Stores a begun reduction as [partials, results], and redefines it as a reduction of those.
  void finish_reduction(ValueId value, int position, const TakenReduction& taken, const Placement& kept) {
    Draft& draft = shop_.drafts[position];
    if (taken.over_batch && !draft.partial_count) draft.partial_count = shop_.symbol_count++;
    Instruction rest = shop_.instructions[value];
    const Size results = element_count(rest.shape);
    const Size partial_count = taken.over_batch ? Size::symbol(*draft.partial_count) : extent_of(taken.remaining);
    const ValueId partials = shop_.add_value({.primitive = Primitive::input,
                                              .dtype = rest.dtype,
                                              .shape = {partial_count, results},
                                              .node = rest.node,
                                              .label = rest.label + "_partials"});
    const int buffer = shop_.add_buffer(partials);
    shop_.values[partials].buffer = buffer;
    shop_.homes[buffer].writer = position;
    Placement stored = taken.remaining;
    append_all(stored, kept);
    const DigitStrides strides = strides_under(normalized(stored), layout_of({extent_of(stored)}, {1})).value();
    draft.writes.push_back({{.term = taken.term,
                             .access = {buffer},
                             .partial_stride = taken.over_batch ? results : 0,
                             .shapes_frame = false},
                            strides});

    rest.shape = {1, results};
    rest.operands = {partials};
    rest.axes = {0};
    rest.batch_invariant = false;
    const ValueId total = shop_.add_value(rest);
    shop_.instructions[value].primitive = Primitive::reshape;
    shop_.instructions[value].operands = {total};
    shop_.values[value] = {};
    place({total});
  }

  const Program& program_;
  Workshop shop_;
  bool across_nodes_;
  Abilities abilities_;
  /// For each draft, the last one opened on its results: small jobs that follow one kernel share a launch.
  std::map<int, int> last_reader_;
};

}  // namespace

Fusion fuse(Program program, bool across_nodes, const Abilities& abilities) {
  absorb_epilogues(program, abilities.products, across_nodes);
  if (abilities.divides_slowly) program = hoist_reciprocals(program, across_nodes);
  program = contract_multiply_adds(program, across_nodes);
  const Anchors anchors = find_anchors(program, across_nodes);
  Fuser fuser(program, anchors, across_nodes, abilities);
  for (const Anchor& anchor : anchors.order) fuser.place(anchor);
  Fusion fusion = std::move(fuser).result();
  apply_updates(program, fusion);
  std::map<ValueId, std::string> names;
  for (const NamedValue& tensor : program.tensors) names.emplace(tensor.value, tensor.name);
  for (Buffer& buffer : fusion.buffers) buffer.name = names[buffer.value];
  return fusion;
}

}  // namespace normrun
