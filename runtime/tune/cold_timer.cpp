#include "tune/cold_timer.hpp"

#include <random>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "tune/touched_bytes.hpp"

namespace normrun {
namespace {

const Device& runnable_device(const Plan& plan) {
  const auto& device = Internals::state_of(plan).prepared->device;
  if (!device) refuse("arch", "a plan for an architecture alone cannot be timed");
  return *device;
}

std::vector<Slot> all_slots(const Plan& plan) {
  std::vector<Slot> slots = plan.inputs();
  append_all(slots, plan.outputs());
  return slots;
}

double draw_element(const Draw& draw, std::mt19937& random, std::int64_t index) {
  const double start = draw.first.real();
  if (draw.kind == Draw::Kind::sequence) return start + draw.second * static_cast<double>(index);
  if (draw.kind == Draw::Kind::constant || (draw.kind == Draw::Kind::normal && draw.second == 0)) return start;
  if (draw.kind == Draw::Kind::uniform) return std::uniform_real_distribution(start, draw.second)(random);
  return std::normal_distribution(start, draw.second)(random);
}

}  // namespace

ColdTimer::ColdTimer(const Plan& plan, Extents sizes)
    : plan_(plan),
      sizes_(std::move(sizes)),
      device_(runnable_device(plan)),
      bytes_(touched_bytes(Internals::state_of(plan).program(), sizes_)) {
  constexpr std::int64_t cold_bytes = std::int64_t{256} << 20;
  std::map<Slot, std::int64_t> spans;
  std::int64_t set_bytes = plan.workspace_bytes();
  for (const Slot slot : all_slots(plan)) {
    const TensorInfo info = Internals::state_of(plan).tensor(slot, sizes_);
    if (!info.host && !info.updates) set_bytes += spans[slot] = info.bytes;
  }
  // A cache takes far more memory than a run touches of it.
  constexpr std::int64_t most_bytes = std::int64_t{4} << 30;
  const std::int64_t wanted = divide_up(cold_bytes, std::max<std::int64_t>(bytes_, 1));
  sets_.resize(std::clamp<std::int64_t>(std::min(wanted, most_bytes / std::max<std::int64_t>(set_bytes, 1)), 2, 64));
  device_.require_memory(set_bytes * sets() + Internals::state_of(plan).prepared->executable->scratch_bytes());
  for (const auto& [slot, bytes] : spans) {
    for (auto& set : sets_) set[slot] = device_.allocate(std::max<std::int64_t>(bytes, 1));
    fill(slot, memory(0, slot));
    for (int set = 1; set < sets(); ++set) device_.copy(memory(set, slot), memory(0, slot), bytes, nullptr);
  }
}

/// Draws a stretch whose length is a prime, and repeats it on the device.
void ColdTimer::fill(Slot slot, std::byte* memory) const {
  constexpr std::int64_t stretch = 65'537;
  const Internals::PlanState& state = Internals::state_of(plan_);
  const TensorInfo info = state.tensor(slot, sizes_);
  const Draw draw = state.binding(slot).init.value_or(Draw{});
  std::mt19937 random(static_cast<unsigned>(slot));
  std::vector<std::byte> drawn(
      draw.kind == Draw::Kind::sequence ? info.bytes : std::min(info.bytes, stretch * bytes_of(info.dtype)));
  for (std::int64_t index = 0; index < std::ssize(drawn) * 8 / bits_of(info.dtype); ++index)
    store_element(info.dtype, drawn.data(), index, drawn_as(info.dtype, draw_element(draw, random, index)));
  device_.upload(memory, drawn.data(), std::ssize(drawn));
  for (std::int64_t done = std::ssize(drawn); done < info.bytes; done *= 2)
    device_.copy(memory + done, memory, std::min(done, info.bytes - done), nullptr);
}

Executor ColdTimer::executor_for(const Plan& plan, int set) const {
  Executor executor(plan);
  for (int symbol = 0; symbol < count_of(sizes_); ++symbol) executor.resize(SymbolSlot{symbol}, sizes_[symbol]);
  for (const auto& [slot, allocation] : sets_[set]) executor.bind(slot, allocation.get());
  for (const Slot slot : plan.inputs()) {
    const std::optional<Draw>& init = Internals::state_of(plan).binding(slot).init;
    if (plan.tensor(slot).host)
      executor.set(slot, init && init->kind == Draw::Kind::constant ? init->first.real() : 0.5);
  }
  return executor;
}

double ColdTimer::microseconds(const Plan& plan, int repeats) const {
  auto executors = map_to_vector(indices(0, sets()), [&](int set) { return executor_for(plan, set); });
  return microseconds([&](int set, void* stream) { executors[set].execute(stream); }, repeats);
}

double ColdTimer::microseconds(const std::function<void(int, void*)>& work, int repeats) const {
  const auto pass = [&](void* stream) {
    for (int set = 0; set < sets(); ++set) work(set, stream);
  };
  std::vector<double> samples = device_.time(pass, repeats);
  std::ranges::sort(samples);
  return samples[samples.size() / 2] / sets();
}

std::map<Slot, std::vector<double>> ColdTimer::sample_outputs(const Plan& plan) const {
  constexpr std::int64_t stretch = 1 << 16;
  // Updates have changed inputs, and an output must not pass by what an earlier run left in it.
  for (const auto& [slot, allocation] : sets_[0]) fill(slot, allocation.get());
  Executor executor = executor_for(plan, 0);
  executor.execute();
  std::map<Slot, std::vector<double>> samples;
  for (const Slot slot : plan.outputs()) {
    const TensorInfo info = executor.tensor(slot);
    const int size = bytes_of(info.dtype);
    const std::int64_t count = std::min(info.bytes / size, stretch);
    std::vector<std::byte> bytes(count * size);
    for (const int halves : {0, 1, 2}) {
      const std::int64_t first = (info.bytes / size - count) * halves / 2;
      device_.download(bytes.data(), memory(0, info.updates.value_or(slot)) + first * size, count * size);
      for (std::int64_t index = 0; index < count * elements_per_byte(info.dtype); ++index)
        samples[slot].push_back(load_element(info.dtype, bytes.data(), index));
    }
  }
  return samples;
}

}  // namespace normrun
