#include "api/internals.hpp"
#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

std::vector<Slot> slots_of(const Program& program, Binding::Role role) {
  std::vector<Slot> slots;
  for (int index = 0; index < count_of(program.bindings); ++index) {
    if (program.bindings[index].role == role) slots.push_back(Slot{index});
  }
  return slots;
}

Json describe_kernel(const PlanSummary::Kernel& kernel, const Model& model) {
  std::vector<int> nodes = kernel.nodes;
  std::ranges::sort(nodes);
  return {{"name", kernel.name},
          {"nodes", map_to_vector(nodes, [&](int node) { return model.nodes[node].title; })},
          {"cut", kernel.cut_reason},
          {"bytes", kernel.bytes},
          {"stream", kernel.stream},
          {"needs", kernel.needs},
          {"schedules", kernel.schedules},
          {"expected_us", kernel.expected_microseconds},
          {"roofline_us", kernel.roofline_microseconds},
          {"candidates", kernel.candidates},
          {"blocks", kernel.blocks},
          {"threads", kernel.threads},
          {"shared_bytes", kernel.shared_bytes}};
}

Json describe_buffer(const PlanSummary::Buffer& buffer) {
  return {{"name", buffer.name},
          {"offset", buffer.offset},
          {"bytes", buffer.bytes},
          {"first_kernel", buffer.first_kernel},
          {"last_kernel", buffer.last_kernel}};
}

}  // namespace

const Binding& Plan::State::binding(Slot slot) const {
  const auto index = static_cast<std::size_t>(slot);
  const std::vector<Binding>& bindings = program().bindings;
  if (index >= bindings.size() || bindings[index].role == Binding::Role::constant)
    refuse(model->source, "slot {} is not of this plan", static_cast<int>(slot));
  return bindings[index];
}

TensorInfo Plan::State::tensor(Slot slot, SymbolValues sizes) const {
  const Binding& bound = binding(slot);
  const Extents shape = evaluate(bound.shape, sizes);
  const Extents strides = evaluate(bound.strides, sizes);
  return {bound.name,
          bound.dtype,
          shape,
          strides,
          bytes_of(bound.dtype, span_of(bound, sizes)),
          bound.uid,
          bound.host,
          bound.updates ? std::optional(Slot{*bound.updates}) : std::nullopt};
}

std::string Plan::device() const { return state_->backend->name(); }
std::vector<Slot> Plan::inputs() const { return slots_of(state_->program(), Binding::Role::input); }
std::vector<Slot> Plan::outputs() const { return slots_of(state_->program(), Binding::Role::output); }
TensorInfo Plan::tensor(Slot slot) const { return state_->tensor(slot, state_->program().largest_sizes()); }
bool Plan::is_blocked(Slot slot) const { return state_->binding(slot).is_blocked; }
std::int64_t Plan::workspace_bytes() const { return state_->prepared->executable->summary().workspace_bytes; }

Slot Plan::slot(std::string_view name) const {
  const std::vector<Binding>& bindings = state_->program().bindings;
  const auto found = std::ranges::find_if(bindings, [&](const Binding& binding) {
    return binding.name == name && binding.role != Binding::Role::constant;
  });
  if (found != bindings.end()) return Slot{static_cast<int>(found - bindings.begin())};
  if (state_->model->inputs.contains(std::string(name)))
    refuse(state_->model->source, "{} is a constant, which is never bound", quote(name));
  refuse(
      state_->model->source, "{}",
      unknown("input or output", name, map_to_vector(bindings, [](const Binding& binding) { return binding.name; })));
}

Slot Plan::slot_of_uid(std::int64_t uid) const {
  const std::vector<Binding>& bindings = state_->program().bindings;
  const auto found = std::ranges::find_if(bindings, [&](const Binding& binding) { return binding.uid == uid; });
  if (found == bindings.end()) refuse(state_->model->source, "no input or output has uid {}", uid);
  return Slot{static_cast<int>(found - bindings.begin())};
}

SymbolSlot Plan::symbol(std::string_view name) const {
  const std::vector<Symbol>& symbols = state_->program().symbols;
  const auto found = std::ranges::find(symbols, name, &Symbol::name);
  if (found == symbols.end())
    refuse(state_->model->source, "{}", unknown("symbol", name, keys_of(state_->model->symbols)));
  return SymbolSlot{static_cast<int>(found - symbols.begin())};
}

std::string Plan::describe() const {
  const PlanSummary& summary = state_->prepared->executable->summary();
  std::int64_t bytes = 0;
  for (const PlanSummary::Kernel& kernel : summary.kernels) bytes += kernel.bytes;
  return to_text({{"hash", state_->hash},
                  {"device", device()},
                  {"kernels", summary.kernels.size()},
                  {"collectives", std::ranges::count(summary.kernels, true, &PlanSummary::Kernel::is_collective)},
                  {"streams", summary.streams},
                  {"workspace_bytes", summary.workspace_bytes},
                  {"bytes", bytes},
                  {"cache", state_->cache_hit ? "hit" : "miss"},
                  {"compiled", state_->compiled},
                  {"launches", map_to_vector(summary.kernels,
                                             [&](const PlanSummary::Kernel& kernel) {
                                               return describe_kernel(kernel, *state_->model);
                                             })},
                  {"memory", map_to_vector(summary.buffers, describe_buffer)}});
}

}  // namespace normrun
