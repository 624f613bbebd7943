#include <bit>

#include "api/internals.hpp"
#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {

struct Executor::State {
  explicit State(Plan owner)
      : plan(std::move(owner)),
        details(Internals::state_of(plan)),
        runner(details.prepared->executable->make_runner()),
        sizes(details.program().largest_sizes()),
        pointers(details.program().bindings.size()),
        scalars(pointers.size()) {
    for (const Binding& binding : details.program().bindings) {
      const bool is_empty = element_count(binding.shape).value(sizes) == 0;
      needed.push_back(binding.role != Binding::Role::constant && !binding.updates && !is_empty);
    }
    if (!details.program().collectives.empty() && !details.ranks)
      refuse(details.model->source, "a plan for several ranks needs a communicator to run");
    missing = needed;
    missing_count = static_cast<int>(std::ranges::count(needed, true));
  }

  std::string place_of(const Binding& binding) const { return details.model->source + ", " + quote(binding.name); }

  void mark(int binding, bool is_given) {
    const bool is_missing = needed[binding] && !is_given;
    missing_count += static_cast<int>(is_missing) - static_cast<int>(missing[binding]);
    missing[binding] = is_missing;
  }

  void set(Slot slot, const Number& value) {
    const Binding& binding = details.binding(slot);
    if (!binding.host) refuse(place_of(binding), "it is not a host scalar, so it is bound, not set");
    if (binding.non_negative && value.real() < 0)
      refuse(place_of(binding), "{} is negative, and an epsilon must be 0 or more", value.real());
    scalars[static_cast<int>(slot)] = value.rounded_to(binding.dtype);
    mark(static_cast<int>(slot), true);
  }

  Call call(void* stream, void* given_workspace) const {
    if (missing_count != 0) {
      const Binding& binding =
          details.program().bindings[std::find(missing.begin(), missing.end(), true) - missing.begin()];
      refuse(place_of(binding), "it has not been {}", binding.host ? "set" : "bound");
    }
    void* const memory = given_workspace != nullptr ? given_workspace : workspace.get();
    if (memory == nullptr && plan.workspace_bytes() != 0)
      refuse("workspace", "this executor owns none, so execute needs one of {} bytes", plan.workspace_bytes());
    if (std::bit_cast<std::uintptr_t>(memory) % 16 != 0) refuse("workspace", "it must be aligned to 16 bytes");
    return {pointers, scalars, sizes, memory, stream, details.ranks.get()};
  }

  Plan plan;
  const Internals::PlanState& details;
  std::unique_ptr<Runner> runner;
  Allocation workspace;
  Extents sizes;
  std::vector<void*> pointers;
  std::vector<Number> scalars;
  std::vector<bool> needed;
  std::vector<bool> missing;
  int missing_count;
};

Executor::Executor(const Plan& plan, Workspace workspace) : state_(std::make_unique<State>(plan)) {
  if (workspace == Workspace::owned && plan.workspace_bytes() != 0)
    state_->workspace = state_->details.prepared->device->allocate(plan.workspace_bytes());
}

Executor::Executor(Executor&& other) noexcept = default;
Executor& Executor::operator=(Executor&& other) noexcept = default;
Executor::~Executor() = default;

void Executor::bind(Slot slot, const void* memory) {
  const Binding& binding = state_->details.binding(slot);
  if (binding.host) refuse(state_->place_of(binding), "it is a host scalar, which is set, not bound");
  if (std::bit_cast<std::uintptr_t>(memory) % bytes_of(binding.dtype) != 0) {
    refuse(state_->place_of(binding), "its address is not a multiple of {}, the size of one {}",
           bytes_of(binding.dtype), name_of(binding.dtype));
  }
  if (binding.updates) {
    if (memory == state_->pointers[*binding.updates]) return;
    refuse(state_->place_of(binding), "it is written into the buffer of {}; bind only that",
           quote(state_->details.binding(Slot{*binding.updates}).name));
  }
  if (std::bit_cast<std::uintptr_t>(memory) % vector_alignment != 0) state_->runner->prepare_for_unaligned();
  state_->pointers[static_cast<int>(slot)] = const_cast<void*>(memory);
  state_->mark(static_cast<int>(slot), memory != nullptr);
}

void Executor::set(Slot slot, double value) { state_->set(slot, value); }
void Executor::set_integer(Slot slot, std::int64_t value) { state_->set(slot, Number::of_integer(value)); }

void Executor::resize(SymbolSlot symbol, std::int64_t size) {
  const auto index = static_cast<std::size_t>(symbol);
  const std::string& source = state_->details.model->source;
  if (index >= state_->sizes.size()) refuse(source, "symbol {} is not of this plan", static_cast<int>(symbol));
  const Symbol& range = state_->details.program().symbols[index];
  if (size < range.least || size > range.most) {
    refuse(source + ", symbol " + quote(range.name), "{} is outside {}..{}, for which the plan was compiled", size,
           range.least, range.most);
  }
  state_->sizes[index] = size;
}

Slot Executor::slot_of(std::string_view name) const { return state_->plan.slot(name); }
void Executor::bind(std::string_view name, const void* memory) { bind(slot_of(name), memory); }
void Executor::bind_uid(std::int64_t uid, const void* memory) { bind(state_->plan.slot_of_uid(uid), memory); }
void Executor::set(std::string_view name, double value) { set(slot_of(name), value); }
void Executor::resize(std::string_view symbol, std::int64_t size) { resize(state_->plan.symbol(symbol), size); }
TensorInfo Executor::tensor(Slot slot) const { return state_->details.tensor(slot, state_->sizes); }
void Executor::execute(void* stream, void* workspace) { state_->runner->run(state_->call(stream, workspace)); }

void Internals::execute(Executor& executor, void* stream, Overlap overlap) {
  Call call = executor.state_->call(stream, nullptr);
  call.overlap = overlap;
  executor.state_->runner->run(call);
}

std::vector<Interval> Internals::trace(Executor& executor) {
  return executor.state_->runner->trace(executor.state_->call(nullptr, nullptr));
}

}  // namespace normrun
