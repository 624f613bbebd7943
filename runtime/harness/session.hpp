#pragma once

#include "harness/inputs.hpp"

namespace normrun {

/// An executor with memory of its own bound to every tensor.
class Session {
 public:
  /// `misalignment` moves every tensor that many elements off its aligned address.
  Session(const Plan& plan, const Sizes& sizes, int misalignment = 0);
  /// `memory` is for each of `bound_tensors`.
  Session(const Plan& plan, Sizes sizes, std::map<Slot, Allocation> memory);

  Executor& executor() { return executor_; }
  void upload(Slot slot, const HostTensor& tensor);
  /// Takes all inputs from another session of the same plan and sizes.
  void copy_inputs(const Session& other);

  /// Uploads every input, one at a time.
  void load(const Inputs& inputs);
  HostTensor download(Slot slot) const;
  HostTensors outputs() const;

  /// The tensors that need memory.
  static std::map<Slot, TensorInfo> bound_tensors(const Plan& plan, const Sizes& sizes);
  /// Device memory that one session of this plan takes.
  static std::int64_t bytes_for(const Plan& plan, const Sizes& sizes);

 private:
  void load(Slot slot, const Inputs& inputs);
  void set(Slot slot, const Number& value);
  const Device& device() const { return *Internals::state_of(plan_).prepared->device; }

  Plan plan_;
  Sizes sizes_;
  Executor executor_;
  std::map<Slot, Allocation> memory_;
  std::map<Slot, Number> scalars_;
};

/// Runs `steps` times from `inputs`, carrying updates.
HostTensors run_steps(const Plan& plan, const Sizes& sizes, const Inputs& inputs, std::int64_t steps);

}  // namespace normrun
