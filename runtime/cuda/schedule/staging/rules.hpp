#pragma once

#include "cuda/schedule/schedule.hpp"
#include "cuda/schedule/workload.hpp"

namespace normrun::cuda {

class CandidateList;
class CostSheet;

/// A constant in a kernel's `Config`, as C++: its type, name and value.
using ConfigConstant = std::string;

/// All that the planner and the code generator know of one staging kind.
class StagingRules {
 public:
  virtual ~StagingRules() = default;

  virtual void add_candidates(CandidateList& list) const = 0;
  virtual void add_costs(CostSheet& sheet) const = 0;
  virtual Storage storage_of(const Schedule& schedule, const LoopInput& input) const = 0;

  /// A block's shared memory: for one step of an input that is stored there, for aligning outputs, and for pacing.
  virtual int step_bytes(const Schedule& schedule, const Workload& workload, const LoopInput& input) const;
  virtual int store_bytes(const Schedule& schedule, const Workload& workload) const;
  virtual int pacer_bytes(const Schedule& /*schedule*/) const { return 0; }

  /// Registers for one step of an input.
  virtual int step_registers(const Workload& workload, const LoopInput& input) const;
  /// Elements of a row that one thread takes, in an unrolled loop.
  virtual int elements_per_thread(const Schedule& schedule, const Workload& workload) const;
  /// What its loop in the kernel headers needs beside the constants of all kinds.
  virtual std::vector<ConfigConstant> constants(const Schedule& schedule, const Workload& workload) const = 0;
};

const StagingRules& register_rules();
const StagingRules& ring_rules();
const StagingRules& interleaved_rules();
const StagingRules& queue_rules();
const StagingRules& resident_rules();

/// In the order of `StagingKind`.
std::vector<const StagingRules*> all_staging_rules();
const StagingRules& rules_of(const Schedule& schedule);
inline Storage storage_of(const Schedule& schedule, const LoopInput& input) {
  return rules_of(schedule).storage_of(schedule, input);
}

/// Where an input stays in an unrolled loop. A full-size one goes to `full_size` if cp.async can copy it.
Storage unrolled_storage(const Schedule& schedule, const LoopInput& input, bool holds_parameters, Storage full_size);
/// Where an input stays if an open loop does not take it through shared memory.
Storage unqueued_storage(const Schedule& schedule, const LoopInput& input);

}  // namespace normrun::cuda
