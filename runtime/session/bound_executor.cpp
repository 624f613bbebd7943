#include "session/bound_executor.hpp"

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
  device.require_memory(BoundExecutor::bytes_for(plan, sizes));
  std::map<Slot, Allocation> memory;
  for (const auto& [slot, info] : BoundExecutor::bound_tensors(plan, sizes)) {
    const std::int64_t skipped = std::int64_t{misalignment} * bytes_of(info.dtype);
    const Allocation whole = device.allocate(std::max<std::int64_t>(skipped + info.bytes, 1));
    memory.emplace(slot, Allocation(whole, whole.get() + skipped));
  }
  return memory;
}

}  // namespace

BoundExecutor::BoundExecutor(const Plan& plan, const Sizes& sizes, int misalignment)
    : BoundExecutor(plan, sizes, allocate_tensors(plan, sizes, misalignment)) {}

BoundExecutor::BoundExecutor(const Plan& plan, Sizes sizes, std::map<Slot, Allocation> memory)
    : plan_(plan), sizes_(std::move(sizes)), executor_(plan), memory_(std::move(memory)) {
  for (const auto& [symbol, size] : sizes_) executor_.resize(symbol, size);
  for (const auto& [slot, allocation] : memory_) executor_.bind(slot, allocation.get());
}

void BoundExecutor::upload(Slot slot, const HostTensor& tensor) {
  const TensorInfo info = executor_.tensor(slot);
  const Arrangement arrangement(info.strides, plan_.is_blocked(slot));
  if (info.host) return set(slot, tensor.exactly_at(0));
  if (arrangement.is_contiguous(info.shape))
    return device().upload(memory_.at(slot).get(), tensor.bytes.data(), info.bytes);
  std::vector<std::byte> laid_out(info.bytes);
  scatter(tensor, laid_out.data(), arrangement);
  device().upload(memory_.at(slot).get(), laid_out.data(), info.bytes);
}

void BoundExecutor::set(Slot slot, const Number& value) {
  const auto entry = scalars_.find(slot);
  if (entry != scalars_.end() && entry->second.bits() == value.bits()) return;
  value.is_real() ? executor_.set(slot, value.real()) : executor_.set(slot, value.integer());
  scalars_[slot] = value;
  equal_steps_ = 0;
  replay_ = nullptr;
}

void BoundExecutor::copy_inputs(const BoundExecutor& other) {
  for (const auto& [slot, value] : other.scalars_) set(slot, value);
  for (const Slot slot : plan_.inputs()) {
    if (memory_.contains(slot) && memory_[slot] != other.memory_.at(slot)) {
      device().copy(memory_[slot].get(), other.memory_.at(slot).get(), executor_.tensor(slot).bytes, nullptr);
    }
  }
}

void BoundExecutor::load(const Inputs& inputs) {
  batches_ = inputs.batches();
  position_ = inputs.start();
  std::map<std::string, Extents> batch_shapes;
  for (const auto& entry : batches_.tensors())
    batch_shapes[entry.first] = executor_.tensor(plan_.slot(entry.first)).shape;
  batches_.check(batch_shapes);
  for (const Slot slot : plan_.inputs()) {
    load_pieces(slot, [&](const TakePiece& take) {
      inputs.feed(Internals::state_of(plan_).binding(slot), executor_.tensor(slot).shape, take);
    });
  }
}

void BoundExecutor::load(Slot slot, const StoredTensor& tensor) {
  const Binding& input = Internals::state_of(plan_).binding(slot);
  load_pieces(slot, [&](const TakePiece& take) {
    feed_stored(tensor.viewed_as(input.dtype), input, executor_.tensor(slot).shape, take);
  });
}

void BoundExecutor::begin_step() {
  for (const auto& [name, tensor] : batches_.tensors()) {
    const Slot slot = plan_.slot(name);
    const TensorInfo info = executor_.tensor(slot);
    std::int64_t& row = position_.batches.at(name).next_row;
    bool lossy = false;
    upload(slot, converted(tensor.read_rows(row, info.shape[0]), info.dtype, &lossy));
    if (lossy && !std::exchange(has_warned_of_batches_, true)) warn_of_conversion(tensor, info.dtype);
    row = (row + info.shape[0]) % tensor.shape[0];
  }
  ++position_.steps;
}

void BoundExecutor::step() {
  // Recording takes as long as a few steps' launches. A replay of one or two kernels is no quicker than launching them.
  constexpr int steps_before_replay = 4;
  constexpr int least_kernels = 3;
  begin_step();
  const Prepared& prepared = *Internals::state_of(plan_).prepared;
  if (equal_steps_++ == steps_before_replay && count_of(prepared.executable->summary().kernels) >= least_kernels &&
      prepared.program->collectives.empty())
    replay_ = device().record_replay([&](void* stream) { executor_.execute(stream); });
  replay_ ? replay_() : executor_.execute();
}

void BoundExecutor::load_pieces(Slot slot, const std::function<void(const TakePiece&)>& feed) {
  const TensorInfo info = executor_.tensor(slot);
  const Arrangement arrangement(info.strides, plan_.is_blocked(slot));
  const bool is_contiguous = arrangement.is_contiguous(info.shape);
  const bool is_host = dynamic_cast<const Host*>(&device()) != nullptr;
  std::vector<std::byte> laid_out;
  feed([&](const TensorPiece& piece) {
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

std::map<Slot, TensorInfo> BoundExecutor::bound_tensors(const Plan& plan, const Sizes& sizes) {
  const Internals::PlanState& state = Internals::state_of(plan);
  const Extents values =
      map_to_vector(state.program().symbols, [&](const Symbol& symbol) { return sizes.at(symbol.name); });
  std::map<Slot, TensorInfo> tensors;
  for (const Slot slot : bound_slots(plan)) tensors.emplace(slot, state.tensor(slot, values));
  return tensors;
}

HostTensor BoundExecutor::download(Slot slot) const {
  const TensorInfo info = executor_.tensor(slot);
  const Arrangement arrangement(info.strides, plan_.is_blocked(slot));
  HostTensor tensor(info.dtype, info.shape);
  if (info.host) {
    tensor.set(0, scalars_.at(slot));
    return tensor;
  }
  const std::byte* memory = memory_.at(info.updates.value_or(slot)).get();
  if (arrangement.is_contiguous(info.shape)) {
    device().download(tensor.bytes.data(), memory, info.bytes);
  } else {
    std::vector<std::byte> laid_out(info.bytes);
    device().download(laid_out.data(), memory, info.bytes);
    gather(tensor, laid_out.data(), arrangement);
  }
  return tensor;
}

HostTensors BoundExecutor::outputs() const {
  HostTensors tensors;
  for (const Slot slot : plan_.outputs()) tensors.emplace(plan_.tensor(slot).name, download(slot));
  return tensors;
}

HostTensors BoundExecutor::state() const {
  HostTensors tensors;
  for (const Slot slot : plan_.outputs()) {
    if (const auto input = plan_.tensor(slot).updates) tensors.emplace(plan_.tensor(*input).name, download(slot));
  }
  return tensors;
}

std::int64_t BoundExecutor::bytes_for(const Plan& plan, const Sizes& sizes) {
  std::int64_t bytes = plan.workspace_bytes() + Internals::state_of(plan).prepared->executable->scratch_bytes();
  for (const auto& [slot, info] : bound_tensors(plan, sizes)) bytes += info.bytes;
  return bytes;
}

HostTensors run_steps(const Plan& plan, const Sizes& sizes, const Inputs& inputs, std::int64_t steps) {
  BoundExecutor bound(plan, sizes);
  bound.load(inputs);
  for (std::int64_t step = 0; step < steps; ++step) bound.step();
  return bound.outputs();
}

}  // namespace normrun
