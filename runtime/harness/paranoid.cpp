#include "harness/paranoid.hpp"

#include "base/error.hpp"
#include "base/strided.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

using Bytes = std::vector<std::byte>;

struct Trial {
  const char* condition;
  std::byte filling;
  bool is_shifted;
};

/// All bits set is a NaN in every float dtype.
constexpr std::array trials{Trial{"", std::byte{0xff}, false},
                            Trial{"memory held something else before the run", std::byte{0x42}, false},
                            Trial{"pointers are shifted by one element", std::byte{0xff}, true}};

/// Device memory between two guards.
class Fenced {
 public:
  Fenced(const Device& device, std::int64_t bytes, std::int64_t shift, std::byte filling)
      : device_(device),
        start_(guard_bytes + shift),
        bytes_(bytes),
        before_(start_ + bytes + guard_bytes, filling),
        whole_(device.allocate(std::ssize(before_))) {
    device.upload(whole_.get(), before_.data(), std::ssize(before_));
  }

  Allocation memory() const { return {whole_, whole_.get() + start_}; }
  void remember() { before_ = read(); }

  /// Whether all of an output's padding, and all unused bits of its bytes, are 0.
  bool has_zero_padding(const TensorInfo& output, bool is_blocked) const {
    if (!is_blocked && !is_packed(output.dtype)) return true;
    Bytes after = read();
    scatter(HostTensor(output.dtype, output.shape), &after[start_], {output.strides, is_blocked});
    if (is_blocked) return std::count(&after[start_], &after[start_ + bytes_], std::byte{0}) == bytes_;
    bool is_zero = true;
    walk_strided<1>(output.shape, {output.strides}, 0, element_count(output.shape), [&](std::int64_t, const auto& at) {
      is_zero = is_zero && after[start_ + at[0] / elements_per_byte(output.dtype)] == std::byte{0};
    });
    return is_zero;
  }

  /// Where something changed beside the elements of `written`, or anywhere inside if `is_scratch`.
  std::string stray_write(const TensorInfo* written, bool is_scratch) const {
    Bytes after = read();
    if (is_scratch) {
      std::copy_n(&before_[start_], bytes_, &after[start_]);
    } else if (written != nullptr) {
      const int size = bytes_of(written->dtype);
      walk_strided<1>(written->shape, {written->strides}, 0, element_count(written->shape),
                      [&](std::int64_t /*index*/, const auto& at) {
                        const std::int64_t first = start_ + at[0] * bits_of(written->dtype) / 8;
                        std::copy_n(&before_[first], size, &after[first]);
                      });
    }
    const auto changed = std::ranges::mismatch(after, before_).in1;
    if (changed == after.end()) return {};
    const std::int64_t offset = changed - after.begin() - start_;
    const char* const inside = written != nullptr ? "in a gap between its elements" : "although it is only an input";
    return fmt::format("was written at byte {}, {}", offset,
                       offset < 0 || offset >= bytes_ ? "outside its memory" : inside);
  }

 private:
  static constexpr std::int64_t guard_bytes = 4096;

  Bytes read() const {
    Bytes bytes(before_.size());
    device_.download(bytes.data(), whole_.get(), std::ssize(bytes));
    return bytes;
  }

  const Device& device_;
  std::int64_t start_;
  std::int64_t bytes_;
  Bytes before_;
  Allocation whole_;
};

struct TrialResult {
  HostTensors outputs;
  std::string fault;
};

TrialResult run_trial(const Job& job, std::int64_t steps, const Trial& trial) {
  constexpr int workspace_alignment = 16;
  const Plan& plan = job.plan();
  const Device& device = *Internals::state_of(plan).prepared->device;
  device.require_memory(BoundExecutor::bytes_for(plan, job.sizes()) + plan.workspace_bytes());
  const Fenced workspace(device, plan.workspace_bytes(), trial.is_shifted ? workspace_alignment : 0, trial.filling);
  std::map<Slot, Fenced> fences;
  std::map<Slot, Allocation> memory;
  for (const auto& [slot, info] : BoundExecutor::bound_tensors(plan, job.sizes())) {
    const int shift = trial.is_shifted ? bytes_of(info.dtype) : 0;
    memory[slot] = fences.try_emplace(slot, device, info.bytes, shift, trial.filling).first->second.memory();
  }
  BoundExecutor bound(plan, job.sizes(), memory);
  bound.load(job.inputs());
  for (auto& [slot, fence] : fences) fence.remember();
  for (std::int64_t step = 0; step < steps; ++step) {
    bound.begin_step();
    bound.executor().execute(nullptr, workspace.memory().get());
  }

  if (const std::string fault = workspace.stray_write(nullptr, true); !fault.empty())
    return {{}, "the workspace " + fault};
  std::map<Slot, TensorInfo> written;
  for (const Slot slot : plan.outputs())
    written.emplace(plan.tensor(slot).updates.value_or(slot), bound.executor().tensor(slot));
  for (const auto& [slot, fence] : fences) {
    const bool is_written = written.contains(slot);
    const bool is_batch = job.inputs().batches().tensors().contains(plan.tensor(slot).name);
    const std::string fault =
        fence.stray_write(is_written ? &written.at(slot) : nullptr, is_batch || (is_written && plan.is_blocked(slot)));
    if (!fault.empty()) return {{}, quote(plan.tensor(slot).name) + " " + fault};
    // An update may leave parts of its buffer alone.
    if (is_written && !written.at(slot).updates && !fence.has_zero_padding(written.at(slot), plan.is_blocked(slot)))
      return {{}, quote(plan.tensor(slot).name) + " has padding that is not 0"};
  }
  return {bound.outputs(), ""};
}

}  // namespace

std::string find_memory_fault(const Job& job, std::int64_t steps) {
  // Matrix libraries choose their kernels by alignment.
  const std::vector<Instruction>& instructions = Internals::state_of(job.plan()).program().instructions;
  const bool multiplies = std::ranges::count(instructions, Primitive::matmul, &Instruction::primitive) != 0;
  HostTensors first;
  for (const Trial& trial : trials) {
    auto [outputs, fault] = run_trial(job, steps, trial);
    if (!fault.empty()) return fault;
    for (const auto& [name, tensor] : first) {
      const auto differing = std::ranges::mismatch(tensor.bytes, outputs.at(name).bytes).in1;
      if (differing == tensor.bytes.end() || (trial.is_shifted && multiplies)) continue;
      return fmt::format("{} has other bits, from element {} on, when {}", quote(name),
                         (differing - tensor.bytes.begin()) * 8 / bits_of(tensor.dtype), trial.condition);
    }
    if (first.empty()) first = std::move(outputs);
  }
  return {};
}

}  // namespace normrun
