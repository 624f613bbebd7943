#pragma once

#include <normrun/function.hpp>

#include "backend/backend.hpp"

namespace normrun {

struct Plan::State {
  Graph graph;
  std::shared_ptr<const Model> model;
  std::string hash;
  Options options;
  std::shared_ptr<const Backend> backend{};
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

class HostWorkspaces;
struct Source;

/// The door into the public classes, for the rest of normrun.
struct Internals {
  using PlanState = Plan::State;

  static std::shared_ptr<const Model> model_of(const Graph& graph);
  static const std::vector<std::filesystem::path>& called_files_of(const Graph& graph);
  static const PlanState& state_of(const Plan& plan) { return *plan.state_; }
  static Plan compile(const Graph& graph, const Options& options, const CompileOverrides& overrides);
  static std::vector<Interval> trace(Executor& executor);
  static void execute(Executor& executor, void* stream, Overlap overlap);

  static Function function_of(Source source, int exact_sizes);
  /// The function's plan for the graph's own sizes and strides.
  static Plan default_plan(const Function& function, const std::string& device);
  /// `given` names the arrays that each run brings, in their order. `sizes` has the size of each symbol.
  static Function::Call call_of(const Plan& plan, const std::map<std::string, std::int64_t>& sizes,
                                std::span<const ArrayView> given, std::shared_ptr<HostWorkspaces> workspaces);
};

void check_options(const Options& options);
/// The graph in primitives, at the sizes and with the fusion of `options`.
Program lower(const Model& model, const Options& options, int ranks = 1);

}  // namespace normrun
