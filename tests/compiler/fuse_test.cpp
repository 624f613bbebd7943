#include "base/error.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "support/random_graph.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

PlanSummary outline_for(const Graph& graph, Options options = {}) {
  options.cache = false;
  return summary_of(Internals::compile(graph, options, twin::idle_gpu()));
}

Graph chain_of(int length) {
  Graph graph;
  Tensor x = graph.input("x", {64, 1024}, DType::float32);
  for (int node = 0; node < length; ++node) x = node % 3 == 0 ? graph.layernorm(x).y : graph.tanh(x);
  graph.output("y", x, DType::float32);
  return graph;
}

}  // namespace

TEST_CASE("the benchmark graphs fuse whole", "[compiler]") {
  for (const Path& file : graphs_in("graphs/bench")) {
    const std::string name = file.stem().string();
    INFO(name);
    const PlanSummary summary = outline_for(Graph::load(file));
    const bool sums_over_rows = mentions(name, {"row_d"}) || mentions(name, {"_din_"}) || mentions(name, {"_dgn_"});
    CHECK(summary.kernels.size() ==
          (sums_over_rows || mentions(name, {"qk_norm"}) || mentions(name, {"gemm_layernorm"}) ? 2 : 1));
    if (name.starts_with("row_") && !sums_over_rows) CHECK(summary.workspace_bytes == 0);
  }
}

TEST_CASE("the blocks of the cookbook fuse whole", "[compiler]") {
  for (const Path& file : graphs_in("graphs/examples/blocks")) {
    INFO(file);
    // That one ends in a maximum over all rows.
    CHECK(outline_for(Graph::load(file)).kernels.size() == (file.stem() == "padded_rows" ? 2 : 1));
  }
}

TEST_CASE("a reduction over blocks of a row stays in the row's kernel", "[compiler]") {
  Graph graph;
  const Tensor blocks = graph.reshape(graph.rmsnorm(graph.input("x", {6, 512}, DType::bfloat16)).y, {6, -1, 128});
  graph.output("q", graph.div(blocks, graph.reduce_max(graph.abs(blocks), {{-1}})), DType::float8_e4m3fn);
  CHECK(outline_for(graph).kernels.size() == 1);
}

TEST_CASE("repeated heads and their sums stay in the kernel of their norm", "[compiler]") {
  for (const bool repeats : {false, true}) {
    Graph graph;
    const Tensor x = graph.input("x", {3, 2, repeats ? 1 : 4, 5, 64}, DType::bfloat16);
    const Tensor y = graph.rmsnorm(repeats ? x : graph.reduce_sum(x, {{2}})).y;
    graph.output("y", repeats ? graph.reshape(graph.expand(y, {3, 2, 4, 5, 64}), {3, 8, 5, 64}) : y, DType::float32);
    CHECK(outline_for(graph).kernels.size() == 1);
    CHECK(mismatch(job_on(twin::pretend_gpu(), graph)) == no_mismatch);
  }
}

TEST_CASE("work after a concat of norms joins their kernels", "[compiler]") {
  Graph graph;
  const auto heads = [&](const char* name, std::int64_t tokens) {
    return graph.rmsnorm(graph.input(name, {2, tokens, 3, 64}, DType::bfloat16)).y;
  };
  const Tensor joined = graph.concat({heads("text", 1), heads("image", 6)}, 1);
  const Tensor pairs = graph.reshape(joined, {2, 7, 3, 32, 2});
  const Tensor imaginary = graph.reshape(graph.slice(pairs, -1, {1}), {2, 7, 3, 32});
  const Tensor partner =
      graph.concat({graph.reshape(graph.neg(imaginary), {2, 7, 3, 32, 1}), graph.slice(pairs, -1, {0, 1})}, -1);
  const Tensor sin = graph.input("sin", {7, 1, 64}, DType::float32);
  graph.output("y", graph.add(joined, graph.mul(graph.reshape(partner, {2, 7, 3, 64}), sin)), DType::float32);
  const PlanSummary summary = outline_for(graph);
  CHECK((summary.kernels.size() == 1 && summary.workspace_bytes == 0));
  CHECK(mismatch(job_on(twin::pretend_gpu(), graph)) == no_mismatch);
}

TEST_CASE("pooling after a groupnorm stays in its kernel, however wide the groups", "[compiler]") {
  for (const int groups : {2, 32}) {
    Graph graph;
    const Tensor x = graph.input("x", {3, 128, 5, 7}, DType::bfloat16, {.layout = Layout::channels_last});
    graph.output("y", graph.reduce_mean(graph.relu(graph.groupnorm(x, groups).y), {{2, 3}}), DType::float32);
    CHECK(outline_for(graph).kernels.size() == 1);
    CHECK(mismatch(job_on(twin::pretend_gpu(), graph)) == no_mismatch);
    CHECK(mismatch(job_on({}, graph, {.device = "cpu"})) == no_mismatch);
  }
}

TEST_CASE("long work on a few parameters is no reason to store a large tensor", "[compiler]") {
  Graph graph;
  Tensor scale = graph.input("scale", {256}, DType::float32);
  for (int step = 0; step < 30; ++step) scale = graph.tanh(scale);
  const Tensor y = graph.mul(graph.input("x", {4096, 256}, DType::bfloat16), scale);
  graph.output("rows", graph.reduce_max(y, {{1}}), DType::float32);
  graph.output("y", graph.batchnorm(y).y, DType::bfloat16);
  CHECK(outline_for(graph).workspace_bytes < 4096 * 256);
}

TEST_CASE("a gate for each image and channel is computed before the batchnorm that reads it", "[compiler]") {
  for (const bool is_before_norm : {true, false}) {
    Graph graph;
    const Dim batch = graph.symbol("batch", 3);
    const Tensor x = graph.input("x", {batch, 64, graph.symbol("height", 6), 128}, DType::bfloat16,
                                 {.layout = Layout::channels_last});
    const Tensor gate = graph.tanh(graph.input("gate", {batch, 64, 1, 1}, DType::float32));
    const Tensor y = is_before_norm ? graph.batchnorm(graph.mul(x, gate)).y : graph.mul(graph.batchnorm(x).y, gate);
    graph.output("y", y, DType::float32);
    // After the norm, it would part the statistics from their use.
    CHECK(outline_for(graph).kernels.size() == (is_before_norm ? 2 : 1));
    CHECK(mismatch(job_on(twin::pretend_gpu(), graph)) == no_mismatch);
  }
}

TEST_CASE("a row norm leaves a transposed store to a kernel that moves vectors", "[compiler]") {
  Graph graph;
  const Tensor y = graph.layernorm(graph.input("x", {2, 68, 64}, DType::bfloat16)).y;
  graph.output("y", graph.transpose(y, {0, 2, 1}), DType::bfloat16, {.layout = Layout::contiguous});
  const PlanSummary summary = outline_for(graph);
  REQUIRE(summary.kernels.size() == 2);
  CHECK(mentions(summary.kernels[1].cut_reason, {"transposes"}));
  CHECK(mismatch(job_on(twin::pretend_gpu(), graph)) == no_mismatch);
}

TEST_CASE("a cut says why it was made", "[compiler]") {
  Graph graph;
  graph.output("y", graph.batchnorm(graph.layernorm(graph.input("x", {64, 64}, DType::float32)).y).y, DType::float32);
  const PlanSummary summary = outline_for(graph);
  REQUIRE(summary.kernels.size() == 2);
  CHECK(mentions(summary.kernels[1].cut_reason, {"other axes"}));
}

TEST_CASE("an update is in place only where the old values are not needed", "[compiler]") {
  for (const bool transposes : {false, true}) {
    Graph graph;
    const Tensor x = graph.input("x", {16, 16}, DType::float32);
    graph.output("next", graph.layernorm(transposes ? graph.transpose(x, {1, 0}) : x).y, DType::float32,
                 {.updates = x});
    CHECK(outline_for(graph).kernels.size() == (transposes ? 2 : 1));
  }
}

TEST_CASE("a long unfused chain reuses its workspace", "[compiler]") {
  constexpr std::int64_t tensor_bytes = std::int64_t{64} * 1024 * 4;
  const PlanSummary summary = outline_for(chain_of(1000), {.fuse = false});
  CHECK(summary.kernels.size() == 1000);
  CHECK(summary.workspace_bytes <= 3 * tensor_bytes);
  CHECK(outline_for(chain_of(10), {.fuse = false, .reuse = false}).workspace_bytes == 9 * tensor_bytes);
}

TEST_CASE("a long fused chain is cut into kernels of bounded size", "[compiler]") {
  const PlanSummary summary = outline_for(chain_of(600));
  CHECK(summary.kernels.size() <= 60);
  for (const PlanSummary::Kernel& kernel : summary.kernels) CHECK(kernel.bytes < 3 * 64 * 1024 * 4);
}

TEST_CASE("many outputs are spread over kernels", "[compiler]") {
  Graph graph;
  const Tensor x = graph.input("x", {64}, DType::float32);
  for (int copy = 0; copy < 100; ++copy) graph.output("y" + std::to_string(copy), x, DType::float32);
  // Three full regions are alike, and share a launch.
  CHECK(outline_for(graph).kernels.size() == 2);
}

TEST_CASE("long rows run in the order of a tensor that is contiguous across them", "[compiler]") {
  const auto batch_axes = [](std::int64_t width) {
    Graph graph;
    const std::vector<Dim> shape{6, 5, width};
    const Tensor skip = graph.input("skip", shape, DType::float32, {.strides = Extents{1, 6 * width, 6}});
    graph.output("y", graph.layernorm(graph.add(graph.input("x", shape, DType::float32), skip)).y, DType::float32);
    const Fusion fusion = fused_for_cuda(graph);
    return std::get<Region>(fusion.stages.at(0)).nest.batch;
  };
  CHECK(batch_axes(64) == std::vector{1, 0});
  CHECK(batch_axes(8) == std::vector{0, 1});
}

TEST_CASE("every random graph has a verified plan", "[compiler]") {
  for (const unsigned seed : seeds(300)) {
    const Graph graph = random_graph(seed);
    INFO("seed " << seed << "\n" << graph.to_json());
    CHECK_NOTHROW(outline_for(graph, {.fuse = seed % 5 != 0}));
  }
}
