#include "compiler/fusion/updates.hpp"

#include "base/algorithms.hpp"
#include "base/blocked_layout.hpp"
#include "compiler/fusion/draft.hpp"
#include "compiler/fusion/packing.hpp"
#include "compiler/region/footprint.hpp"

namespace normrun {
namespace {

constexpr const char* waiting_reason = "an update must wait for all readers of the old values";

/// Whether `store` may overwrite `old` in place: only the thread that writes an element depends on its old value.
bool can_overwrite(const Region& region, const Store& store, const Access& old, const Program& program) {
  // Several columns may hold one element. If it also varies along all other axes, nothing keeps its old value for them.
  const AxisSet columns = axis_set(region.nest.columns);
  if (!region.is_full(store.axes) && (store.axes & columns) != 0 && region.is_full(store.axes | columns) &&
      (!store.is_piece || reads_any_of(region, {region.extents, old}, program)))
    return false;
  if (reads_any_of(region, {region.extents, old}, program, true)) return false;
  std::vector<bool> tainted;
  for (const Term& term : region.terms) {
    bool reads_old = false;
    for_each_access(term, [&](const Access& access) { reads_old = reads_old || access == old; });
    tainted.push_back(reads_old || std::ranges::any_of(term.operands, [&](int operand) { return tainted[operand]; }));
    if (tainted.back() && !region.is_full(store.axes) && (term.axes != store.axes || term.kind == Term::Kind::reduce))
      return false;
  }
  return region.is_full(store.axes) || std::ranges::none_of(region.stores, [&](const Store& other) {
           return tainted[other.term] && other.axes != store.axes;
         });
}

/// For a counter, such as dropout's next offset. The wait needs a grid that fits the GPU at once, in which each block
/// takes whole rows.
bool can_wait_for_grid(const Region& region, const Store& store) {
  constexpr std::int64_t longest_row = 1 << 14;
  const Term& term = region.terms[store.term];
  const Size length = extent_along(region, region.reduced);
  return term.kind == Term::Kind::pointwise && term.dtype == DType::int64 && !store.is_piece && store.axes == 0 &&
         region.reduced != 0 && !region.nest.has_columns() && !region.partial_count && length.is_static() &&
         length.factor() <= longest_row;
}

Region copy_region(const Binding& output, int from, int to) {
  const DigitStrides strides =
      strides_under(whole(element_count(output.shape)), layout_of(output.shape, output.strides)).value();
  const std::int64_t pitch = output.is_blocked ? blocked_pitch(output.shape).factor() : 0;
  Draft draft{output.shape};
  draft.add({{.kind = Term::Kind::load, .dtype = output.dtype, .label = "next"}, {{from, strides, {}, {}, pitch}}});
  draft.write({0, {}}, {to, strides, {}, {}, pitch}, output.dtype);
  draft.cut_reason = waiting_reason;
  return finish(draft).value();
}

void redirect(Stage& stage, const std::vector<int>& buffers) {
  const auto move = [&](int& buffer) { buffer = buffer < count_of(buffers) ? buffers[buffer] : buffer; };
  if (auto* call = std::get_if<LibraryCall>(&stage)) return static_cast<void>(std::ranges::for_each(call->reads, move));
  for (Term& term : std::get<Region>(stage).terms)
    for_each_access(term, [&](Access& access) { for_each_buffer(access, move); });
  for (Store& store : std::get<Region>(stage).stores) for_each_buffer(store.access, move);
}

class Updater {
 public:
  Updater(const Program& program, Fusion& fusion, const Capabilities& capabilities)
      : program_(program),
        fusion_(fusion),
        capabilities_(capabilities),
        readers_(fusion.buffers.size()),
        writes_(program.bindings.size()),
        redirected_(indices(0, count_of(program.bindings))) {
    for (int stage = 0; stage < count_of(fusion.stages); ++stage) {
      for (const int buffer : reads_of(fusion.stages[stage])) readers_[buffer].push_back(stage);
      const auto* region = std::get_if<Region>(&fusion.stages[stage]);
      for (int store = 0; region != nullptr && store < count_of(region->stores); ++store) {
        if (const int buffer = region->stores[store].access.buffer; buffer < count_of(writes_))
          writes_[buffer].push_back({stage, store});
      }
    }
  }

  void run() && {
    for (int own = 0; own < count_of(writes_); ++own) {
      if (program_.bindings[own].updates) update(own, program_.bindings[own]);
    }
    fusion_.stages.insert(fusion_.stages.end(), copies_.begin(), copies_.end());
    for (Stage& stage : fusion_.stages) redirect(stage, redirected_);
  }

 private:
  struct Write {
    int stage;
    int store;
  };

  Region& region_of(const Write& write) const { return std::get<Region>(fusion_.stages[write.stage]); }
  Store& store_of(const Write& write) const { return region_of(write).stores[write.store]; }

  bool can_be_in_place(const Write& write, int input) {
    Access old = store_of(write).access;
    old.buffer = input;
    const auto needs_old = [&](int stage) {
      const auto* later = std::get_if<Region>(&fusion_.stages[stage]);
      return stage > write.stage &&
             (later == nullptr || reads_any_of(*later, {region_of(write).extents, old}, program_));
    };
    if (std::ranges::any_of(readers_[input], needs_old)) return false;
    if (can_overwrite(region_of(write), store_of(write), old, program_)) return true;
    return store_of(write).waits_for_grid =
               capabilities_.has_grid_barrier && can_wait_for_grid(region_of(write), store_of(write));
  }

  void update(int own, const Binding& output) {
    const std::vector<Write>& writes = writes_[own];
    // Pieces may overlap, so all wait if one does.
    const bool in_place =
        std::ranges::all_of(writes, [&](const Write& write) { return can_be_in_place(write, *output.updates); });
    if (!in_place && !store_of(writes[0]).is_piece) {
      fusion_.buffers[own] = {std::nullopt, output.dtype, span_of(output, program_.largest_sizes()), output.value};
      return copies_.push_back(copy_region(output, own, *output.updates));
    }
    redirected_[own] = *output.updates;
    for (const Write& write : writes) {
      store_of(write).in_place = in_place;
      if (!in_place)
        copies_.emplace_back(divert_store(region_of(write), write.store, fusion_.buffers)).cut_reason = waiting_reason;
    }
  }

  const Program& program_;
  Fusion& fusion_;
  const Capabilities& capabilities_;
  /// By buffer: the stages that read it. By binding: its stores, and the buffer that it ends up in.
  std::vector<std::vector<int>> readers_;
  std::vector<std::vector<Write>> writes_;
  std::vector<int> redirected_;
  std::vector<Region> copies_;
};

}  // namespace

void apply_updates(const Program& program, Fusion& fusion, const Capabilities& capabilities) {
  Updater(program, fusion, capabilities).run();
}

}  // namespace normrun
