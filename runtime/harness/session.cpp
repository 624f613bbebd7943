#include "harness/session.hpp"

#include "base/algorithms.hpp"
#include "base/error.hpp"

namespace normrun {
namespace {

std::vector<Slot> bound_slots(const Plan& plan) {
  std::vector<Slot> slots = plan.inputs();
  append_all(slots, plan.outputs());
  std::erase_if(slots, [&](Slot slot) { return plan.tensor(slot).host || plan.tensor(slot).updates; });
  return slots;
}

std::map<Slot, Allocation> allocate_tensors(const Plan& plan, const Sizes& sizes, int misalignment) {
  const Internals::PlanState& state = Internals::state_of(plan);
  if (!state.prepared->device) refuse("--arch", "a plan for an architecture alone cannot run");
  const Device& device = *state.prepared->device;
  device.require_memory(Session::bytes_for(plan, sizes));
  std::map<Slot, Allocation> memory;
  for (const auto& [slot, info] : Session::bound_tensors(plan, sizes)) {
    const std::int64_t skipped = std::int64_t{misalignment} * bytes_of(info.dtype);
    const Allocation whole = device.allocate(std::max<std::int64_t>(skipped + info.bytes, 1));
    memory.emplace(slot, Allocation(whole, whole.get() + skipped));
  }
  return memory;
}

}  // namespace

Session::Session(const Plan& plan, const Sizes& sizes, int misalignment)
    : Session(plan, sizes, allocate_tensors(plan, sizes, misalignment)) {}

Session::Session(const Plan& plan, Sizes sizes, std::map<Slot, Allocation> memory)
    : plan_(plan), sizes_(std::move(sizes)), executor_(plan), memory_(std::move(memory)) {
  for (const auto& [symbol, size] : sizes_) executor_.resize(symbol, size);
  for (const auto& [slot, allocation] : memory_) executor_.bind(slot, allocation.get());
}

void Session::upload(Slot slot, const HostTensor& tensor) {
  const TensorInfo info = executor_.tensor(slot);
  const Arrangement arrangement(info.strides, plan_.is_blocked(slot));
  if (info.host) return set(slot, tensor.exactly_at(0));
  if (arrangement.is_contiguous(info.shape))
    return device().upload(memory_.at(slot).get(), tensor.bytes.data(), info.bytes);
  std::vector<std::byte> laid_out(info.bytes);
  scatter(tensor, laid_out.data(), arrangement);
  device().upload(memory_.at(slot).get(), laid_out.data(), info.bytes);
}

void Session::set(Slot slot, const Number& value) {
  scalars_[slot] = value;
  value.is_real() ? executor_.set(slot, value.real()) : executor_.set(slot, value.integer());
}

void Session::copy_inputs(const Session& other) {
  for (const auto& [slot, value] : other.scalars_) set(slot, value);
  for (const Slot slot : plan_.inputs()) {
    if (memory_.contains(slot) && memory_[slot] != other.memory_.at(slot)) {
      device().copy(memory_[slot].get(), other.memory_.at(slot).get(), executor_.tensor(slot).bytes, nullptr);
    }
  }
}

void Session::load(const Inputs& inputs) {
  for (const Slot slot : plan_.inputs()) load(slot, inputs);
}

void Session::load(Slot slot, const Inputs& inputs) {
  const TensorInfo info = executor_.tensor(slot);
  const Arrangement arrangement(info.strides, plan_.is_blocked(slot));
  const bool is_contiguous = arrangement.is_contiguous(info.shape);
  const bool is_host = dynamic_cast<const Host*>(&device()) != nullptr;
  std::vector<std::byte> laid_out;
  inputs.feed(Internals::state_of(plan_).binding(slot), info.shape, [&](const TensorPiece& piece) {
    if (info.host) return upload(slot, piece.values);
    std::byte* const memory = memory_.at(slot).get();
    if (is_contiguous && !piece.column_major)
      return device().upload(memory + bytes_of(info.dtype, piece.first), piece.values.bytes.data(),
                             std::ssize(piece.values.bytes));
    if (!is_host) laid_out.resize(info.bytes);
    scatter(piece, info.shape, is_host ? memory : laid_out.data(), arrangement);
  });
  if (!laid_out.empty()) device().upload(memory_.at(slot).get(), laid_out.data(), info.bytes);
}

std::map<Slot, TensorInfo> Session::bound_tensors(const Plan& plan, const Sizes& sizes) {
  const Internals::PlanState& state = Internals::state_of(plan);
  const Extents values =
      map_to_vector(state.program().symbols, [&](const Symbol& symbol) { return sizes.at(symbol.name); });
  std::map<Slot, TensorInfo> tensors;
  for (const Slot slot : bound_slots(plan)) tensors.emplace(slot, state.tensor(slot, values));
  return tensors;
}

HostTensor Session::download(Slot slot) const {
  const TensorInfo info = executor_.tensor(slot);
  const Arrangement arrangement(info.strides, plan_.is_blocked(slot));
  const std::byte* memory = memory_.at(info.updates.value_or(slot)).get();
  HostTensor tensor(info.dtype, info.shape);
  if (arrangement.is_contiguous(info.shape)) {
    device().download(tensor.bytes.data(), memory, info.bytes);
  } else {
    std::vector<std::byte> laid_out(info.bytes);
    device().download(laid_out.data(), memory, info.bytes);
    gather(tensor, laid_out.data(), arrangement);
  }
  return tensor;
}

HostTensors Session::outputs() const {
  HostTensors tensors;
  for (const Slot slot : plan_.outputs()) tensors.emplace(plan_.tensor(slot).name, download(slot));
  return tensors;
}

std::int64_t Session::bytes_for(const Plan& plan, const Sizes& sizes) {
  std::int64_t bytes = plan.workspace_bytes() + Internals::state_of(plan).prepared->executable->scratch_bytes();
  for (const auto& [slot, info] : bound_tensors(plan, sizes)) bytes += info.bytes;
  return bytes;
}

HostTensors run_steps(const Plan& plan, const Sizes& sizes, const Inputs& inputs, std::int64_t steps) {
  Session session(plan, sizes);
  session.load(inputs);
  for (std::int64_t step = 0; step < steps; ++step) session.executor().execute();
  return session.outputs();
}

}  // namespace normrun
