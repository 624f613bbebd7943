// What the runtime itself costs: planning, preparing, launching, and what streams gain. It prints figures and judges
// none.
#include <chrono>
#include <cstdlib>

#include "base/error.hpp"
#include "cuda/driver/toolchain.hpp"
#include "cuda/launch_plan.hpp"
#include "harness/timing.hpp"
#include "ops/lower.hpp"

namespace {

using namespace normrun;

double seconds_for(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double least_of(int repeats, const std::function<double()>& measure) {
  return std::ranges::min(map_to_vector(indices(0, repeats), [&](int) { return measure(); }));
}

void time_planning() {
  for (const bool fuse : {true, false}) {
    const auto seconds = map_to_vector(std::array{1000, 10000}, [&](int nodes) {
      Graph graph;
      Tensor x = graph.input("x", {64, 1024}, DType::float32);
      for (int node = 0; node < nodes; ++node) x = node % 3 == 0 ? graph.layernorm(x).y : graph.tanh(x);
      graph.output("y", x, DType::float32);
      const std::string text = graph.to_json();
      const auto plan = [&] {
        Internals::compile(Graph::parse(text), {.arch = "sm_90", .fuse = fuse}, {.is_dry_run = true});
      };
      return least_of(2, [&] { return seconds_for(plan); });
    });
    fmt::print("planning, {}: {:.3f} s for 1,000 nodes, {:.3f} s for 10,000 ({:.1f} times)\n",
               fuse ? "fused" : "unfused", seconds[0], seconds[1], seconds[1] / seconds[0]);
  }
}

/// Times the first load in a process, beyond creating the context. Run it twice with one cache for both figures.
void time_preparing(const Path& file) {
  cuda::open_gpu(0);
  std::optional<Plan> plan;
  const double seconds = seconds_for([&] { plan = Plan::load(file, {.device = "cuda"}); });
  fmt::print("preparing {}, {}: {:.1f} ms\n", file.stem().string(),
             Internals::state_of(*plan).compiled != 0 ? "cold" : "from disk", 1e3 * seconds);
}

/// The same launch, with and without all that `execute` does around it.
void time_launches(const Path& file) {
  const Job job(open_source(file, {.device = "cuda"}));
  const Internals::PlanState& state = Internals::state_of(job.plan());
  const auto gpu = cuda::open_gpu(0);
  const cuda::LaunchPlan launch_plan =
      cuda::plan_launches({*state.model, state.hash, state.prepared->program, state.options, {}}, gpu->target());
  const cuda::Variant& variant = cuda::variants_of(launch_plan.operations.at(0)).front();
  const auto kernel = gpu->load(cuda::nvrtc().compile(variant.source.text, gpu->target(), cuda::Alignment::vector),
                                variant.source.name, variant.shape);
  const Allocation memory = gpu->allocate(1 << 20);
  std::vector<std::uint64_t> words{1, 0, 0, 1, 1, 0, 0, 0, 0};  // The `LaunchParams` of one row.
  words.resize(words.size() + variant.source.arguments.size(), std::bit_cast<std::uint64_t>(memory.get()));
  BoundExecutor bound(job.plan(), job.sizes());
  bound.load(job.inputs());
  const cuda::Handle stream = gpu->create_stream();

  const cuda::GpuScope scope(*gpu);
  const auto per_call = [&](const std::function<void()>& call) {
    constexpr int calls = 200;  // Few enough that the driver's queue never fills.
    return least_of(50, [&] {
      bound.outputs();
      return 1e6 / calls * seconds_for([&] {
               for (int index = 0; index < calls; ++index) call();
             });
    });
  };
  const double bare = per_call([&] { kernel->launch(1, words, stream.get(), true); });
  const double whole = per_call([&] { bound.executor().execute(stream.get()); });
  fmt::print("host time: {:.2f} us for a bare launch, {:.2f} us for execute\n", bare, whole);
}

void time_streams(const Path& file) {
  const auto times = map_to_vector(std::array{1, 8}, [&](int streams) {
    const Job job(open_source(file, {.device = "cuda", .streams = streams}));
    return timer_for(job).microseconds(job.plan());
  });
  fmt::print("eight branches in a CUDA graph: {:.2f} us on one stream, {:.2f} us on eight ({:.2f} times)\n", times[0],
             times[1], times[0] / times[1]);
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  if (arguments.size() == 2 && arguments[0] == "prepare") {
    time_preparing(arguments[1]);
  } else if (arguments == std::vector<std::string>{"plan"}) {
    time_planning();
  } else if (arguments == std::vector<std::string>{"execute"}) {
    time_launches("graphs/bench/row_rmsnorm_f16_1x4096.json");
    time_streams("graphs/examples/eight_branches.json");
  } else {
    refuse("usage, from the root of the source tree", "normrun_overheads plan | prepare GRAPH | execute");
  }
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return EXIT_FAILURE;
}
