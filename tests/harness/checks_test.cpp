// The checks that judge a run must themselves find what they look for.

#include <cstring>

#include "base/text.hpp"
#include "harness/against_reference.hpp"
#include "harness/paranoid.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "support/random_graph.hpp"
#include "twin/gpu.hpp"
#include "twin/wrapped_gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// Runs the right kernel, and then does harm with its two pointers.
std::string fault_found_after(const std::function<void(float* x, float* y)>& harm) {
  const Graph graph = graph_of(
      "'inputs': {'x': {'shape': [4], 'dtype': 'float32'}}, 'nodes': [{'op': 'neg', 'inputs': ['x'], 'outputs': "
      "['y']}],"
      "'outputs': {'y': {'dtype': 'float32', 'strides': [2]}}");
  twin::Hooks hooks;
  hooks.after_launch = [&](std::span<std::uint64_t> words) {
    harm(std::bit_cast<float*>(words.end()[-2]), std::bit_cast<float*>(words.back()));
  };
  return find_memory_fault(job_on(twin::wrapped(twin::pretend_gpu(), hooks), graph, {.cache = false}), 1);
}

}  // namespace

TEST_CASE("paranoid runs find stray writes and stray reads", "[harness]") {
  CHECK(fault_found_after([](float* /*x*/, float* /*y*/) {}).empty());
  CHECK(mentions(fault_found_after([](float* /*x*/, float* y) { y[7] = 0; }), {"\"y\"", "byte 28", "outside"}));
  CHECK(mentions(fault_found_after([](float* /*x*/, float* y) { y[-1] = 0; }), {"\"y\"", "byte -4", "outside"}));
  CHECK(mentions(fault_found_after([](float* /*x*/, float* y) { y[1] = 0; }), {"\"y\"", "gap"}));
  CHECK(mentions(fault_found_after([](float* x, float* /*y*/) { x[0] = 9; }), {"\"x\"", "only an input"}));
  CHECK(mentions(fault_found_after([](const float* x, float* y) { y[2] = x[4]; }),
                 {"\"y\"", "element 1", "something else"}));
  CHECK(mentions(fault_found_after(
                     [](float* /*x*/, float* y) { y[0] = static_cast<float>(std::bit_cast<std::uintptr_t>(y) % 16); }),
                 {"shifted"}));
}

TEST_CASE("samples of the reference agree with the whole", "[harness]") {
  int sampled = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    const Job job = job_on({}, random_graph(seed), {.device = "reference"});
    for (const Comparison& comparison : compare_with_reference(job, job.run(1), 1, {0, 0}, 0)) {
      INFO("seed " << seed << ", " << comparison.name);
      CHECK(comparison.failure == no_mismatch);
      sampled += comparison.sample.empty() ? 0 : 1;
    }
  }
  CHECK(sampled > 60);
}

TEST_CASE("a sample holds the first and the last row, and names the true place", "[harness]") {
  Graph graph;
  graph.output("y", graph.layernorm(graph.input("x", {500, 8}, DType::float32)).y, DType::float32);
  const Job job = job_on({}, graph, {.device = "cpu"});
  for (const int row : {0, 499}) {
    HostTensors outputs = job.run(1);
    outputs.at("y").set(row * 8 + 5, 77);
    const Comparison comparison = compare_with_reference(job, outputs, 1, {}, 1000).at(0);
    CHECK(mentions(comparison.failure, {format_list(Extents{row, 5}), "77"}));
    CHECK(mentions(comparison.sample, {"of the 500"}));
  }
}
