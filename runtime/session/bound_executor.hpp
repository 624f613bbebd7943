#pragma once

#include "session/inputs.hpp"

namespace normrun {

/// An executor with memory of its own bound to every tensor.
class BoundExecutor {
 public:
  /// `misalignment` moves every tensor that many elements off its aligned address.
  BoundExecutor(const Plan& plan, const Sizes& sizes, int misalignment = 0);
  /// `memory` is for each of `bound_tensors`.
  BoundExecutor(const Plan& plan, Sizes sizes, std::map<Slot, Allocation> memory);

  Executor& executor() { return executor_; }
  void upload(Slot slot, const HostTensor& tensor);
  /// Takes all inputs from another executor of the same plan and sizes.
  void copy_inputs(const BoundExecutor& other);

  /// Uploads every input, one at a time.
  void load(const Inputs& inputs);
  /// Replaces one input.
  void load(Slot slot, const StoredTensor& tensor);
  /// Uploads the next batch, if the inputs have batches, and counts a step. The caller then executes it.
  void begin_step();
  /// A long run of steps with the same host scalars is replayed as a CUDA graph, which spares the host its launches.
  void step();
  const Position& position() const { return position_; }

  HostTensor download(Slot slot) const;
  HostTensors outputs() const;
  /// The inputs that outputs update, as they are now.
  HostTensors state() const;

  /// The tensors that need memory.
  static std::map<Slot, TensorInfo> bound_tensors(const Plan& plan, const Sizes& sizes);
  /// Device memory that one bound executor of this plan takes.
  static std::int64_t bytes_for(const Plan& plan, const Sizes& sizes);

 private:
  void load_pieces(Slot slot, const std::function<void(const TakePiece&)>& feed);
  void set(Slot slot, const Number& value);
  const Device& device() const { return *Internals::state_of(plan_).prepared->device; }

  Plan plan_;
  Sizes sizes_;
  Executor executor_;
  std::map<Slot, Allocation> memory_;
  std::map<Slot, Number> scalars_;
  Batches batches_;
  Position position_;
  bool has_warned_of_batches_ = false;
  /// The steps since a host scalar last changed, and their recording.
  std::int64_t equal_steps_ = 0;
  std::function<void()> replay_;
};

/// Runs `steps` times from `inputs`, carrying updates.
HostTensors run_steps(const Plan& plan, const Sizes& sizes, const Inputs& inputs, std::int64_t steps);

}  // namespace normrun
