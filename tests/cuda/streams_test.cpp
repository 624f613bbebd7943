#include <future>

#include "cuda/driver/gpu.hpp"
#include "cuda/driver/toolchain.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// Independent chains whose temporaries share the workspace, and which join at the end.
Graph branches() {
  Graph graph;
  Tensor total;
  for (int branch = 0; branch < 8; ++branch) {
    const Tensor x = graph.input("x" + std::to_string(branch), {64, 256}, DType::float32);
    const Tensor y = graph.rmsnorm(graph.batchnorm(graph.layernorm(x).y).y).y;
    total = branch == 0 ? y : graph.add(total, y);
  }
  graph.output("y", total, DType::float32);
  return graph;
}

Job on_gpu(const Graph& graph, Options options) {
  require_gpu();
  options.device = "cuda";
  return job_on({}, graph, options);
}

/// How many of `runs` runs on a stream of its own give other bits than `wanted`.
int differing_runs(const Job& job, const HostTensors& wanted, int runs, int compared_every = 1) {
  const cuda::Handle stream = cuda::open_gpu(0)->create_stream();
  BoundExecutor bound(job.plan(), job.sizes());
  bound.load(job.inputs());
  int differing = 0;
  for (int run = 1; run <= runs; ++run) {
    bound.executor().execute(stream.get());
    if (run % compared_every == 0 && !same_bits(bound.outputs(), wanted)) ++differing;
  }
  return differing;
}

int differing_in_threads(int threads, const std::function<int(int)>& work) {
  auto results =
      map_to_vector(indices(0, threads), [&](int thread) { return std::async(std::launch::async, work, thread); });
  int differing = 0;
  for (auto& result : results) differing += result.get();
  return differing;
}

}  // namespace

TEST_CASE("streams and reuse change no bits", "[gpu-streams]") {
  for (const bool fuse : {true, false}) {
    const Job serial = on_gpu(branches(), {.fuse = fuse, .streams = 1});
    REQUIRE(mismatch(serial).empty());
    const HostTensors wanted = outputs_of(serial);
    for (const auto& [streams, reuse] : {std::pair(1, true), {3, true}, {8, true}, {8, false}}) {
      const Job job = on_gpu(branches(), {.fuse = fuse, .reuse = reuse, .streams = streams});
      CHECK((summary_of(job.plan()).streams > 1) == (streams > 1));
      CHECK(differing_runs(job, wanted, 1000) == 0);
    }
  }
}

TEST_CASE("a plan can be captured with no warm-up", "[gpu-streams]") {
  for (const Graph& graph : {branches(), Graph::load(in_source("graphs/examples/groupnorm_backward.json"))}) {
    const Job job = on_gpu(graph, {.cache = false});
    BoundExecutor bound(job.plan(), job.sizes());
    bound.load(job.inputs());
    cuda::open_gpu(0)->time([&](void* stream) { bound.executor().execute(stream); }, 31);
    const HostTensors replayed = bound.outputs();
    CHECK(same_bits(replayed, outputs_of(job)));
  }
}

TEST_CASE("eight threads share a plan", "[gpu-streams]") {
  const Job job = on_gpu(branches(), {});
  const HostTensors wanted = outputs_of(job);
  CHECK(differing_in_threads(8, [&](int /*thread*/) { return differing_runs(job, wanted, 200, 10); }) == 0);
}

TEST_CASE("cooperative kernels on two streams neither hang nor change bits", "[gpu-streams]") {
  // Each output channel's statistics depend on every element, so they stand for the whole result.
  Graph graph;
  const Tensor x = graph.input("x", {96, 32, 56, 56}, DType::float16, {.layout = Layout::channels_last});
  const BatchNormalized result = graph.batchnorm(x);
  graph.output("total", graph.reduce_sum(graph.tanh(result.y), {{0, 2, 3}}), DType::float32);
  const Job job = on_gpu(graph, {});
  REQUIRE(mentions(summary_of(job.plan()).kernels.at(0).schedules.at(0), {"grid"}));
  const HostTensors wanted = outputs_of(job);
  CHECK(differing_in_threads(2, [&](int /*thread*/) { return differing_runs(job, wanted, 1000); }) == 0);
  CHECK(differing_in_threads(2, [&](int /*thread*/) { return differing_runs(job, wanted, 1000, 250); }) == 0);
}

TEST_CASE("each call of a chain sees the one before", "[gpu-streams]") {
  for (const std::int64_t rows : {1, 32}) {
    // Halving the normalized row and adding it back is exact in its steps' order, and drifts at once if one is lost.
    Graph graph;
    const Tensor x = graph.input("x", {rows, 4096}, DType::float32);
    graph.output("next", graph.add(x, graph.mul(graph.rmsnorm(x).y, 0.5)), DType::float32, {.updates = x});
    const Job job = on_gpu(graph, {});
    BoundExecutor waiting(job.plan(), job.sizes());
    waiting.load(job.inputs());
    for (int call = 0; call < 1000; ++call) {
      waiting.executor().execute();
      waiting.outputs();
    }
    CHECK(same_bits(outputs_of(job, 0, 1000), waiting.outputs()));
    CHECK(mismatch(job, 0, 1000) == no_mismatch);
  }
}

TEST_CASE("another library's kernel after ours cannot overtake the kernel before ours", "[gpu-streams]") {
  const Job job = on_gpu(graph_of(R"('inputs': {'x': {'shape': [64, 512], 'dtype': 'float32'}},
      'nodes': [{'op': 'rmsnorm', 'inputs': ['x'], 'outputs': ['y']}], 'outputs': {'y': {'dtype': 'float32'}})"),
                         {});
  const std::shared_ptr<const cuda::Gpu> gpu = cuda::open_gpu(0);
  if (gpu->target().arch < 90) return;
  const auto load = [&](const std::string& body) {
    const std::string source = "extern \"C\" __global__ void other(volatile int* flags) {" + body + "}";
    return gpu->load(cuda::nvrtc().compile(source, gpu->target(), cuda::Alignment::vector), "other", {1, 0, 1, false});
  };
  const auto writes_late = load(R"(asm volatile("griddepcontrol.launch_dependents;");
      for (const long long start = clock64(); clock64() - start < 4000000;) {}
      flags[0] = 1;)");
  const auto reads_at_once = load(R"(flags[1] = flags[0]; asm volatile("griddepcontrol.wait;" ::: "memory");)");
  BoundExecutor bound(job.plan(), job.sizes());
  bound.load(job.inputs());
  const cuda::Handle stream = gpu->create_stream();
  const Allocation memory = gpu->allocate(8);
  std::array arguments{std::bit_cast<std::uint64_t>(memory.get())};
  for (int run = 0; run < 10; ++run) {
    std::array<int, 2> flags{};
    gpu->upload(memory.get(), flags.data(), sizeof flags);
    const cuda::GpuScope scope(*gpu);
    writes_late->launch(1, arguments, stream.get(), false);
    bound.executor().execute(stream.get());
    reads_at_once->launch(1, arguments, stream.get(), true);
    gpu->download(flags.data(), memory.get(), sizeof flags);
    CHECK(flags[1] == 1);
  }
}
