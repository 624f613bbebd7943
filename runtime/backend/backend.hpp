#pragma once

#include <normrun/plan.hpp>

#include "backend/executable.hpp"
#include "program/program.hpp"

namespace normrun {

/// Takes a kernel's number and its candidate schedules, the fastest expected first, and returns the one to use.
using ScheduleChooser = std::function<std::string(int kernel, const std::vector<std::string>& candidates)>;

class Backend;

/// What plan files, sweeps and tests bring to compiling beside the options.
struct CompileOverrides {
  /// In place of the one that the options name.
  std::shared_ptr<const Backend> backend{};
  /// In place of those that the options' communicator leads to.
  std::shared_ptr<const Ranks> joined{};
  SavedKernels saved{};
  ScheduleChooser choose_schedule{};
  /// In place of the cuts that the cost model would make.
  std::optional<std::vector<int>> cuts{};
  /// Plans without compiling. The result can be looked at, and not run.
  bool is_dry_run = false;
  /// For a plan that is only looked at: the ranks to plan for, with no communicator.
  int ranks = 1;
};

struct CompileRequest {
  const Model& model;
  const std::string& graph_hash;
  std::shared_ptr<const Program> program;
  const Options& options;
  const CompileOverrides& overrides;

  /// The op of each node, from which kernels take their names.
  std::vector<std::string> op_names() const {
    return map_to_vector(model.nodes, [](const Node& node) { return node.op->name; });
  }
};

/// A program made ready for one device. Graphs with one hash share it, whatever their nodes are called.
struct Prepared {
  std::shared_ptr<const Program> program;
  /// Null for a plan compiled for an architecture alone.
  std::shared_ptr<const Device> device;
  std::shared_ptr<const Executable> executable;
};

struct CompileResult {
  std::shared_ptr<const Prepared> prepared;
  bool cache_hit = false;
  /// Kernels that this request compiled.
  int compiled = 0;
};

/// Turns programs into executables for one device. The reference device, the CPU and CUDA each have one.
class Backend {
 public:
  virtual ~Backend() = default;

  /// As `--device` or `--arch` spells it.
  virtual std::string name() const = 0;
  /// The other ranks, through the part of the communicator that this device uses.
  virtual std::shared_ptr<const Ranks> join(const Communicator& communicator) const = 0;
  virtual CompileResult compile(const CompileRequest& request) const = 0;
};

/// A back end that computes in this machine's memory, and reaches other ranks through MPI.
class HostBackend : public Backend {
 public:
  std::shared_ptr<const Ranks> join(const Communicator& communicator) const override;
};

}  // namespace normrun
