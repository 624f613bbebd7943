// From a graph and options to a plan.
#include <charconv>

#include "api/internals.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "cpu/cpu.hpp"
#include "cuda/make_backend.hpp"
#include "graph/canonical.hpp"
#include "ops/lower.hpp"
#include "reference/reference.hpp"
#include "tune/tune.hpp"

namespace normrun {
namespace {

constexpr int most_streams = 32;
constexpr int most_threads = 4096;

std::shared_ptr<const Backend> find_backend(const Options& options) {
  if (!options.arch.empty()) return cuda::make_backend(options.arch);
  const std::string name = lowercase(options.device);
  if (name == "reference") return reference::make_backend();
  if (name == "cpu") return cpu::make_backend();
  int ordinal = name == "cuda" || name == "auto" ? 0 : -1;
  if (name.starts_with("cuda:") && *std::from_chars(name.data() + 5, name.data() + name.size(), ordinal).ptr != '\0')
    ordinal = -1;

  if (ordinal < 0) refuse("", "{}", unknown("device", options.device, {"auto", "cuda", "cuda:N", "cpu", "reference"}));
  try {
    return cuda::make_backend(ordinal);
  } catch (const Error& error) {
    if (name != "auto") fail("device " + name, "{}", error.what());
    log(LogLevel::info, std::string("using the cpu, since ") + error.what());
    return cpu::make_backend();
  }
}

}  // namespace

Program lower(const Model& model, const Options& options, int ranks) {
  SymbolRanges ranges;
  for (const auto& [name, range] : options.dims) ranges[name] = {range.least, range.most};
  return lower(model, ranges, options.fuse, ranks);
}

void check_options(const Options& options) {
  if (options.streams < 1 || options.streams > most_streams)
    refuse("streams", "{} is not between 1 and {}", options.streams, most_streams);
  if (options.threads < 0 || options.threads > most_threads)
    refuse("threads", "{} is not between 0 and {}", options.threads, most_threads);
  if (options.sms < 0) refuse("sms", "{} is negative; give a number of SMs, or 0 for all", options.sms);
}

Plan Internals::compile(const Graph& graph, const Options& options, const CompileOverrides& overrides) {
  check_options(options);
  const auto model = model_of(graph);
  auto state = std::make_shared<PlanState>(PlanState{graph, model, graph_hash(*model), options});
  // Bad input is refused before a GPU is woken for it.
  auto program = std::make_shared<const Program>(lower(*model, options));
  state->backend = overrides.backend ? overrides.backend : find_backend(options);
  state->ranks = overrides.joined;
  if (options.communicator.nccl != nullptr || options.communicator.mpi != 0)
    state->ranks = state->backend->join(options.communicator);
  const int ranks = state->ranks ? state->ranks->count() : overrides.ranks;
  if (ranks > 1) program = std::make_shared<const Program>(lower(*model, options, ranks));
  CompileOverrides tuned = overrides;
  if (options.tune && !overrides.choose_schedule && !overrides.is_dry_run) {
    const SavedKernels choices = tuned_choices(graph, options, {state->backend});
    tuned.saved = {.schedules = choices.schedules, .cuts = choices.cuts};
  }
  const CompileResult result = state->backend->compile({*model, state->hash, program, options, tuned});
  state->prepared = result.prepared;
  state->cache_hit = result.cache_hit;
  state->compiled = result.compiled;
  return Plan(std::move(state));
}

Plan Plan::compile(const Graph& graph, const Options& options) { return Internals::compile(graph, options, {}); }

}  // namespace normrun
