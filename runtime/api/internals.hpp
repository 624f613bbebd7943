#pragma once

#include <normrun/plan.hpp>

#include "cuda/images.hpp"
#include "device/executable.hpp"
#include "program/program.hpp"

namespace normrun {

/// What compiling gives. Graphs with one hash share it, whatever their nodes are called.
struct Prepared {
  std::shared_ptr<const Program> program;
  /// Null for a plan compiled for an architecture alone.
  std::shared_ptr<const Device> device;
  std::shared_ptr<const Executable> executable;
  std::optional<cuda::Target> target{};
  cuda::Images images{};
};

struct Plan::State {
  Graph graph;
  std::shared_ptr<const Model> model;
  std::string hash;
  Options options;
  std::shared_ptr<const Prepared> prepared{};
  /// Null in one process.
  std::shared_ptr<const Ranks> ranks{};
  bool cache_hit = false;
  int compiled = 0;

  const Program& program() const { return *prepared->program; }
  /// Refuses a slot of another plan, as far as that can be told.
  const Binding& binding(Slot slot) const;
  TensorInfo tensor(Slot slot, SymbolValues sizes) const;
};

/// What plan files, sweeps and tests bring to compiling beside the options.
struct Provisions {
  /// The card that `images` were compiled for.
  std::optional<cuda::Target> target{};
  cuda::Images images{};
  int candidate = 0;
  std::optional<int> swept_kernel{};
  std::shared_ptr<const cuda::Card> card{};
  /// For a plan that is only looked at: the ranks to plan for, with no communicator.
  int ranks = 1;
  const cuda::Toolchain* toolchain = &cuda::nvrtc();
};

/// The door into the public classes, for the rest of normrun.
struct Internals {
  using PlanState = Plan::State;

  static std::shared_ptr<const Model> model_of(const Graph& graph);
  static const PlanState& state_of(const Plan& plan) { return *plan.state_; }
  static Plan compile(const Graph& graph, const Options& options, Provisions provisions);
  static std::vector<Interval> trace(Executor& executor);
};

void check_options(const Options& options);
/// The graph in primitives, at the sizes and with the fusion of `options`.
Program lower(const Model& model, const Options& options, int ranks = 1);

}  // namespace normrun
