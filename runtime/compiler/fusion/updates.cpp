#include "compiler/fusion/updates.hpp"

#include "base/algorithms.hpp"
#include "compiler/fusion/draft.hpp"

namespace normrun {
namespace {

/// Whether `store` may overwrite `input` in place: only the thread that writes an element depends on its old value.
bool can_overwrite(const Region& region, const Store& store, int input) {
  // Several columns may hold one element. If it also varies along all other axes, nothing keeps its old value for them.
  const AxisSet columns = axis_set(region.nest.columns);
  if (!region.is_full(store.axes) && (store.axes & columns) != 0 && region.is_full(store.axes | columns)) return false;
  std::vector<bool> tainted;
  for (const Term& term : region.terms) {
    const bool reads_input = term.kind == Term::Kind::load && term.access.buffer == input;
    if (reads_input && term.access.strides != store.access.strides) return false;
    tainted.push_back(reads_input || std::ranges::any_of(term.operands, [&](int operand) { return tainted[operand]; }));
    if (tainted.back() && !region.is_full(store.axes) && (term.axes != store.axes || term.kind == Term::Kind::reduce))
      return false;
  }
  return region.is_full(store.axes) || std::ranges::none_of(region.stores, [&](const Store& other) {
           return tainted[other.term] && other.axes != store.axes;
         });
}

Region copy_region(const Binding& output, int from, int to) {
  const DigitStrides strides =
      strides_under(whole(element_count(output.shape)), layout_of(output.shape, output.strides)).value();
  Draft draft{output.shape};
  draft.add({{.kind = Term::Kind::load, .dtype = output.dtype, .label = "next", .access = {from}}, strides});
  draft.writes.push_back({{0, {to}}, strides});
  draft.cut_reason = "an update must wait for all readers of the old values";
  return finish(draft).value();
}

/// The elements that a tensor spans in memory, as a `Size`. With symbolic strides, it is the element count.
Size span_bound(const Binding& binding, SymbolValues sizes) {
  const Size elements = element_count(binding.shape);
  const std::int64_t span = span_of(evaluate(binding.shape, sizes), evaluate(binding.strides, sizes));
  return std::ranges::all_of(binding.strides, &Size::is_static) ? Size(span) : elements;
}

void redirect(Stage& stage, const std::vector<int>& buffers) {
  if (auto* call = std::get_if<LibraryCall>(&stage)) {
    for (int& buffer : call->reads) buffer = buffers[buffer];
    return;
  }
  for (Term& term : std::get<Region>(stage).terms) {
    if (term.kind == Term::Kind::load) term.access.buffer = buffers[term.access.buffer];
  }
  for (Store& store : std::get<Region>(stage).stores) store.access.buffer = buffers[store.access.buffer];
}

}  // namespace

void apply_updates(const Program& program, Fusion& fusion) {
  std::vector<int> last_reader(fusion.buffers.size(), -1);
  for (int index = 0; index < count_of(fusion.stages); ++index) {
    for (const int buffer : reads_of(fusion.stages[index])) last_reader[buffer] = index;
  }

  std::vector<int> redirected = indices(0, count_of(fusion.buffers));
  std::vector<Region> copies;
  for (int index = 0; index < count_of(fusion.stages); ++index) {
    if (!std::holds_alternative<Region>(fusion.stages[index])) continue;
    auto& region = std::get<Region>(fusion.stages[index]);
    for (Store& store : region.stores) {
      const int own = store.access.buffer;
      if (own >= count_of(program.bindings) || !program.bindings[own].updates) continue;
      const Binding& output = program.bindings[own];
      store.in_place = last_reader[*output.updates] <= index && can_overwrite(region, store, *output.updates);
      if (store.in_place) {
        redirected[own] = *output.updates;
      } else {
        fusion.buffers[own] = {std::nullopt, output.dtype, span_bound(output, program.largest_sizes()), output.value};
        copies.push_back(copy_region(output, own, *output.updates));
      }
    }
  }
  for (Stage& stage : fusion.stages) redirect(stage, redirected);
  fusion.stages.insert(fusion.stages.end(), copies.begin(), copies.end());
}

}  // namespace normrun
