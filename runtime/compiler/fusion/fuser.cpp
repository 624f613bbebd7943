// Takes the roots in order. Each is first drafted as a region of its own, which shows what it reads; it then joins
// an earlier region that holds the same data, if one can take it. A region only loads from those before it.
#include "compiler/fusion/fuser.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "compiler/fusion/call_planner.hpp"
#include "compiler/fusion/pieces.hpp"
#include "compiler/fusion/producer_inliner.hpp"
#include "compiler/fusion/reductions.hpp"
#include "compiler/region/hoist_factors.hpp"
#include "compiler/region/loop_nest.hpp"
#include "compiler/region/repeated_work.hpp"
#include "compiler/region/share_terms.hpp"

namespace normrun {
namespace {

// Past these a kernel would spill registers, or take long to compile.
constexpr int max_terms = 320;
constexpr int max_full_loads = 8;
constexpr int max_stores = 32;
constexpr int max_passes = 6;
constexpr int max_candidates = 4;
constexpr std::int64_t max_sibling_elements = 1 << 18;

/// The result of trying to add a root to a copy of a draft.
struct Attempt {
  Draft draft;
  int position;
  /// Why it failed; empty if it did not.
  std::string obstacle{};
  std::optional<ValueId> to_materialize{};
  std::vector<ValueId> computed{};
  std::vector<ValueId> swaps{};
  int latest_writer = -1;
  /// For a reduction that a later region must finish: the part done here, and the result's index map.
  std::optional<TakenReduction> partial{};
  IndexMap kept{};
};

int count_loads(const Draft& draft) {
  return static_cast<int>(
      std::ranges::count(draft.entries, Term::Kind::load, [](const Draft::Entry& entry) { return entry.term.kind; }));
}

/// A root that adds no load may join however many there are, as a pooling window's place joins its maximum.
bool is_too_large(const Region& region, bool adds_loads) {
  const auto full_loads = std::ranges::count_if(
      region.terms, [&](const Term& term) { return term.kind == Term::Kind::load && region.is_full(term.axes); });
  const auto stores = std::ranges::count_if(region.stores, &Store::shapes_nest);
  return count_of(region.terms) > max_terms || (adds_loads && full_loads > max_full_loads) || stores > max_stores ||
         count_of(Passes(region).passes) > max_passes;
}

/// Such a kernel would move a tensor an element at a time, which takes longer than a pass of its own. The planner cuts
/// other regions where it expects a gain, but a batch-invariant one needs a rule that ignores the number of rows.
bool transposes_rows(const Region& region, const Capabilities& capabilities) {
  // Loads across rows cost less, since the rows of one block share their sectors in L1.
  const bool is_within_rows = contains(region.nest.loop, count_of(region.extents) - 2);
  return region.batch_invariant && !region.nest.has_columns() &&
         (has_transposed_store(region, capabilities) || (is_within_rows && has_transposed_load(region, capabilities)));
}

/// Calls `visit(value, term)` for all that the draft loads or computes, whole or in part.
void for_each_value(const Draft& draft, auto visit) {
  for (const auto& [key, term] : draft.terms) visit(key.first, term);
  for (const auto& [key, term] : draft.viewed_terms) visit(std::get<ValueId>(key), term);
}

class Fuser {
 public:
  Fuser(const Program& program, const Roots& roots, bool across_nodes, const Capabilities& capabilities,
        std::vector<ValueId> hoisted)
      : program_(program),
        state_(program, roots),
        across_nodes_(across_nodes),
        capabilities_(capabilities),
        hoisted_(std::move(hoisted)) {
    state_.swaps_neighbours = capabilities.swaps != SwapSupport::none;
  }

  void place(const Root& root) {
    if (!root.buffer && state_.instructions[root.value].is_library_call()) return place_call(root.value);
    if (root.buffer && state_.buffer_infos[*root.buffer].writer >= 0) return;  // A library has written it.
    const auto place_piece = [&](const Root& piece) { place_whole(piece); };
    if (!root.buffer ||
        !place_in_pieces(state_, program_, root, place_piece, [&](ValueId value) { materialize(value); }))
      place_whole(root);
    if (!root.buffer || state_.buffer_infos[*root.buffer].blocked_pitch == 0) return;
    if (const Binding& output = program_.bindings[*root.buffer]; !output.updates)
      std::ranges::for_each(padding_of(state_, output, *root.buffer), place_piece);
  }

  /// The values that the drafts' loops would compute again and again.
  std::vector<ValueId> repeated_values() const {
    std::vector<ValueId> values;
    for (const Draft& draft : state_.drafts) {
      const std::optional<Region> region = draft.call ? std::nullopt : finish(draft);
      for (const int term : region ? repeated_terms(*region) : std::vector<int>()) {
        // A term stands for its value's views too, which come later.
        const auto first = std::ranges::find(draft.terms, term, [](const auto& entry) { return entry.second; });
        if (first != draft.terms.end()) append_once(values, first->first.first);
      }
    }
    return values;
  }

  /// The finished stages. A region keeps only the stores of outputs and those that a later stage reads.
  Fusion result() && {
    std::vector<Stage> stages;
    const std::vector<int> copies = count_copies();
    std::vector<bool> is_needed =
        map_to_vector(state_.buffers, [](const Buffer& buffer) { return buffer.binding.has_value(); });
    for (auto draft = state_.drafts.rbegin(); draft != state_.drafts.rend(); ++draft) {
      std::optional<Stage> stage =
          draft->call ? std::optional<Stage>(*draft->call) : trimmed_region(*draft, is_needed, copies);
      if (!stage) continue;
      for (const int buffer : reads_of(*stage)) is_needed[buffer] = true;
      stages.push_back(*std::move(stage));
    }
    std::ranges::reverse(stages);
    return {std::move(state_.buffers), std::move(stages), state_.symbol_count};
  }

 private:
  void place_whole(const Root& root) {
    Attempt alone = draft_alone(root);
    if (root.is_cut) alone.draft.cut_reason = "apart, the kernels are faster";
    for (const int position : root.is_cut ? std::vector<int>() : candidates(root, alone)) {
      const std::optional<IndexMap> index_map = index_map_in(position, alone);
      Attempt joined = index_map ? attempt(root, state_.drafts[position], position, *index_map)
                                 : Attempt{{}, position, "it covers other elements than the kernel before"};
      if (joined.obstacle.empty() && root.number >= 0 &&
          element_count(alone.draft.shape) == element_count(joined.draft.shape))
        joined.draft.joined_roots.push_back(root.number);
      if (joined.obstacle.empty()) return commit(root, std::move(joined));
      if (alone.draft.cut_reason.empty()) alone.draft.cut_reason = joined.obstacle;
    }
    if (alone.latest_writer >= 0 && state_.drafts[alone.latest_writer].call)
      alone.draft.cut_reason = "it needs a library's result";
    if (!across_nodes_) alone.draft.cut_reason = "fusion is off";
    if (alone.latest_writer >= 0) last_reader_[alone.latest_writer] = alone.position;
    commit(root, std::move(alone));
  }

  /// For each value: how often it is computed, in all drafts together.
  std::vector<int> count_copies() const {
    std::vector<int> copies(state_.values.size());
    for (const Draft& draft : state_.drafts) {
      for_each_value(draft, [&](ValueId value, int term) {
        copies[value] += draft.entries[term].term.kind != Term::Kind::load ? 1 : 0;
      });
    }
    return copies;
  }

  static std::optional<Stage> trimmed_region(const Draft& draft, const std::vector<bool>& is_needed,
                                             const std::vector<int>& copies) {
    Draft trimmed = draft;
    std::erase_if(trimmed.writes, [&](const Draft::Write& write) { return !is_needed[write.access.buffer]; });
    if (trimmed.writes.empty()) return std::nullopt;
    std::optional<Region> region = finish(trimmed);
    // Dropping an unread store can let axes merge so that the reductions no longer fit a loop nest. Then keep it.
    if (!region) region = finish(draft);
    ensure(region.has_value(), "a region lost its loop nest");
    std::vector<bool> is_sole_copy(region->terms.size(), true);
    for_each_value(draft,
                   [&](ValueId value, int term) { is_sole_copy[term] = is_sole_copy[term] && copies[value] <= 1; });
    hoist_factors(*region, is_sole_copy);
    share_terms(*region);
    return *std::move(region);
  }

  void place_call(ValueId value) {
    LibraryCall call = plan_call(state_, program_, value, capabilities_.gemms, [&](ValueId operand, int buffer) {
      place({operand, buffer});
    });
    state_.set_materialized(value, call.write);
    state_.buffer_infos[call.write].writer = count_of(state_.drafts);
    state_.drafts.push_back({.shape = {}, .call = std::move(call)});
  }

  void materialize(ValueId value) {
    const int buffer = state_.add_buffer(value);
    place({value, buffer});
    state_.set_materialized(value, buffer);
  }

  bool reduces(const Root& root) const {
    return !root.buffer && state_.instructions[root.value].primitive == Primitive::reduce;
  }

  Attempt draft_alone(const Root& root) {
    while (true) {
      const Shape shape =
          state_.instructions[reduces(root) ? state_.instructions[root.value].operands[0] : root.value].shape;
      Attempt alone = attempt(root, {shape, capabilities_}, count_of(state_.drafts), whole(element_count(shape)));
      if (const auto needed = std::ranges::find_first_of(hoisted_, alone.computed); needed != hoisted_.end()) {
        const ValueId value = *needed;
        hoisted_.erase(needed);
        materialize(value);
        continue;
      }
      if (alone.obstacle.empty()) return alone;
      for (const ValueId swap : alone.swaps) state_.values[swap].is_swapped_in_memory = true;
      if (!alone.swaps.empty()) continue;
      // A piece's place may cut its index where its own operands cannot.
      if (!alone.to_materialize && root.piece && !state_.values[root.value].materialized)
        alone.to_materialize = root.value;
      ensure(alone.to_materialize.has_value(), "a single op fits no region");
      materialize(*alone.to_materialize);
    }
  }

  /// `index_map` is that of the root's elements or, for a reduction, of its operand's.
  Attempt attempt(const Root& root, Draft draft, int position, const IndexMap& index_map) {
    Attempt result{std::move(draft), position};
    ProducerInliner inliner(state_, result.draft, position);
    const std::optional<int> term =
        inliner.inline_value(reduces(root) ? state_.instructions[root.value].operands[0] : root.value, index_map);
    result.to_materialize = inliner.to_materialize();
    result.computed = inliner.computed();
    result.swaps = inliner.swaps();
    result.latest_writer = inliner.latest_writer();
    if (!term) {
      result.obstacle = inliner.obstacle();
    } else if (reduces(root)) {
      add_reduction(result, root.value, *term, index_map);
    } else if (root.buffer) {
      const auto access = access_under(index_map, root.piece.value_or(state_.location_of(*root.buffer)));
      if (access)
        result.draft.write(
            {.term = *term, .access = {}, .is_piece = root.piece.has_value(), .shares_sectors = root.shares_sectors},
            *access, state_.buffers[*root.buffer].dtype);
      if (!access) result.obstacle = reshape_obstacle;
    }
    if (!result.obstacle.empty()) return result;

    const std::optional<Region> region = finish(result.draft);
    if (!region) result.obstacle = "its axes or layout do not suit the kernel before";
    if (region && position < count_of(state_.drafts) &&
        is_too_large(*region, reduces(root) || count_loads(result.draft) > count_loads(state_.drafts[position])))
      result.obstacle = "the kernel before is full";
    if (region && position < count_of(state_.drafts) && transposes_rows(*region, capabilities_))
      result.obstacle = "it transposes the rows of the kernel before";
    return result;
  }

  void add_reduction(Attempt& attempt, ValueId value, int operand, const IndexMap& index_map) const {
    const Instruction& reduction = state_.instructions[value];
    const Shape& shape = state_.instructions[reduction.operands[0]].shape;
    const auto parts = split(index_map, shape);
    const auto take = element_count(shape) == element_count(attempt.draft.shape) ? take_reduction : take_fold;
    const auto taken = parts ? take(attempt.draft, reduction, operand, joined(*parts, reduction.axes)) : std::nullopt;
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

  /// The drafts that the root might join, those that hold most of its data first.
  std::vector<int> candidates(const Root& root, const Attempt& alone) const {
    const Size elements = element_count(alone.draft.shape);
    std::map<int, double> shared_bytes;
    if (alone.latest_writer >= 0) shared_bytes[alone.latest_writer] = 0;
    if (const auto sibling = last_reader_.find(alone.latest_writer); sibling != last_reader_.end())
      shared_bytes[sibling->second] = 0;
    if (const int neighbour = root.shares_sectors ? state_.buffer_infos[*root.buffer].writer : -1; neighbour >= 0)
      shared_bytes[neighbour] = 0;
    if (elements == 1 && alone.latest_writer < 0 && !state_.drafts.empty())
      shared_bytes[count_of(state_.drafts) - 1] = 0;
    for (const auto& [key, term] : alone.draft.terms) {
      if (extent_of(key.second) != elements) continue;
      for (const int position : state_.values[key.first].seen_in) {
        if (shared_bytes.contains(position) || element_count(state_.drafts[position].shape) == elements) {
          shared_bytes[position] += static_cast<double>(nominal_bytes(state_.instructions[key.first]));
        }
      }
    }
    std::vector<int> positions;
    for (const auto& [position, bytes] : shared_bytes) {
      const Draft& draft = state_.drafts[position];
      const bool same_node = contains(draft.nodes, state_.instructions[root.value].node);
      if (position >= alone.latest_writer && position > root.after && !draft.call && (across_nodes_ || same_node))
        positions.push_back(position);
    }
    std::ranges::sort(positions, std::greater{},
                      [&](int position) { return std::pair(shared_bytes.at(position), position); });
    positions.resize(std::min(count_of(positions), max_candidates));
    return positions;
  }

  /// The index map of the root's elements in the earlier draft at `position`, or nothing if they do not line up.
  std::optional<IndexMap> index_map_in(int position, const Attempt& alone) const {
    const Draft& draft = state_.drafts[position];
    const Size elements = element_count(alone.draft.shape);
    const bool may_fold = capabilities_.folds_columns && !draft.reduced.empty() && !draft.in_any_layout &&
                          position == alone.latest_writer;
    if (!alone.draft.reduced.empty() && element_count(draft.shape) != elements && !may_fold) return std::nullopt;
    for (auto entry = alone.draft.terms.rbegin(); entry != alone.draft.terms.rend(); ++entry) {
      const auto* shared = extent_of(entry->first.second) == elements ? draft.find(entry->first.first) : nullptr;
      if (shared != nullptr && !state_.instructions[entry->first.first].is_literal())
        return align(shared->first.second, entry->first.second);
    }
    // Small independent roots with as many elements share a kernel, whatever their shapes. That saves launches.
    const bool is_sibling = element_count(draft.shape) == elements && alone.latest_writer >= 0 &&
                            elements.nominal() <= max_sibling_elements;
    return (elements == 1 && alone.draft.reduced.empty()) || draft.shape == alone.draft.shape || is_sibling
               ? std::optional(whole(elements))
               : std::nullopt;
  }

  void commit(const Root& root, Attempt attempt) {
    const int position = attempt.position;
    if (position == count_of(state_.drafts)) state_.drafts.emplace_back();
    Draft& draft = state_.drafts[position] = std::move(attempt.draft);
    attempt.computed.push_back(root.value);
    for (const ValueId value : attempt.computed) {
      if (const int node = state_.instructions[value].node; node >= 0) append_once(draft.nodes, node);
      for (const int node : state_.instructions[value].merged_nodes) append_once(draft.nodes, node);
      if (state_.values[value].computed_in < 0 && draft.find(value) != nullptr)
        state_.values[value].computed_in = position;
    }
    for (const auto& [key, term] : draft.terms) {
      if (state_.instructions[key.first].is_literal()) continue;
      std::vector<int>& seen_in = state_.values[key.first].seen_in;
      append_once(seen_in, position);
      if (count_of(seen_in) > max_candidates) seen_in.erase(seen_in.begin());
    }
    if (root.buffer) {
      state_.buffer_infos[*root.buffer].writer = std::max(state_.buffer_infos[*root.buffer].writer, position);
      if (!state_.values[root.value].buffer && !root.piece) state_.values[root.value].buffer = root.buffer;
    }
    if (attempt.partial) finish_reduction(root.value, position, *attempt.partial, attempt.kept);
  }

  /// Stores a partial reduction as a [partials, results] tensor, and redefines `value` as a reduction of that.
  void finish_reduction(ValueId value, int position, const TakenReduction& taken, const IndexMap& kept) {
    Draft& draft = state_.drafts[position];
    if (taken.over_batch && !draft.partial_count) draft.partial_count = state_.symbol_count++;
    Instruction rest = state_.instructions[value];
    const Size results = element_count(rest.shape);
    const Size partial_count = taken.over_batch ? Size::symbol(*draft.partial_count) : extent_of(taken.remaining);
    const ValueId partials = state_.add_value({.primitive = Primitive::input,
                                               .dtype = rest.dtype,
                                               .shape = {partial_count, results},
                                               .node = rest.node,
                                               .label = rest.label + "_partials"});
    const int buffer = state_.add_buffer(partials);
    state_.values[partials].buffer = buffer;
    state_.buffer_infos[buffer].writer = position;
    IndexMap stored = taken.remaining;
    append_all(stored, kept);
    const DigitStrides strides = strides_under(normalized(stored), layout_of({extent_of(stored)}, {1})).value();
    draft.writes.push_back(
        {{.term = taken.term, .access = {}, .partial_stride = taken.over_batch ? results : 0, .shapes_nest = false},
         {buffer, strides}});

    rest.shape = {1, results};
    rest.operands = {partials};
    rest.axes = {0};
    rest.batch_invariant = false;
    const ValueId total = state_.add_value(rest);
    state_.instructions[value].primitive = Primitive::reshape;
    state_.instructions[value].operands = {total};
    state_.values[value] = {};
    place({total});
  }

  const Program& program_;
  FusionState state_;
  bool across_nodes_;
  Capabilities capabilities_;
  /// Values to materialize when a root first needs them.
  std::vector<ValueId> hoisted_;
  /// For each draft, the last draft opened that reads its results. Further small readers try to join that one.
  std::map<int, int> last_reader_;
};

}  // namespace

Placement place_roots(const Program& program, const Roots& roots, bool across_nodes, const Capabilities& capabilities,
                      const std::vector<ValueId>& hoisted) {
  Fuser fuser(program, roots, across_nodes, capabilities, hoisted);
  for (const Root& root : roots.order) fuser.place(root);
  std::vector<ValueId> repeated = capabilities.has_flat_loops ? fuser.repeated_values() : std::vector<ValueId>();
  return {std::move(fuser).result(), std::move(repeated)};
}

}  // namespace normrun
