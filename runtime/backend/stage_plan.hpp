#pragma once

#include "backend/executable.hpp"
#include "compiler/memory/place_buffers.hpp"
#include "compiler/region/region.hpp"

namespace normrun {

/// Where and in which order a program's stages run, and where its buffers lie.
struct StagePlan {
  /// The binding of each buffer that has one.
  std::vector<std::optional<int>> bindings;
  StreamAssignment assignment;
  MemoryMap memory;
  PlanSummary summary;

  /// `constants` are by binding, and null for all others.
  std::byte* address_of(int buffer, const Call& call, const std::vector<Allocation>& constants) const {
    const std::optional<int>& binding = bindings[buffer];
    if (!binding) return static_cast<std::byte*>(call.workspace) + memory.offsets[buffer];
    return constants[*binding] ? constants[*binding].get() : static_cast<std::byte*>(call.pointers[*binding]);
  }
};

/// Takes a fusion's stages in order from a back end, then schedules them and places their memory.
class StagePlanner {
 public:
  /// `op_names` has the op of each node, from which kernels take their names.
  StagePlanner(const Fusion& fusion, const std::vector<std::string>& op_names);

  /// The name, nodes and reason for being apart of a kernel. It runs one stage or several.
  PlanSummary::Kernel describe(std::span<const Stage> stages) const;
  /// `sizes` are the largest. Returns the buffer of `scratch_bytes` that is the kernel's own while it runs. The
  /// stages hand the buffers in `on_chip` to each other, so those take no memory.
  int add(std::span<const Stage> stages, PlanSummary::Kernel kernel, SymbolValues sizes, std::int64_t scratch_bytes = 0,
          const std::vector<int>& on_chip = {});
  StagePlan finish(int streams, bool reuse) &&;

 private:
  void name_results(const Stage& stage);
  void list_buffers(StagePlan& stage_plan) const;

  const Fusion& fusion_;
  const std::vector<std::string>& op_names_;
  std::vector<Task> tasks_;
  std::vector<PlanSummary::Kernel> kernels_;
  /// Of each buffer in the workspace; 0 for the others.
  std::vector<std::int64_t> bytes_;
  std::vector<std::string> names_;
  /// An empty buffer that every collective writes, so that all ranks run them in one order.
  int communicator_;
};

/// By binding: a constant's elements on the device, and null for the others.
std::vector<Allocation> upload_constants(const Program& program, const Device& device);

}  // namespace normrun
