// The arithmetic that devices compute in ways of their own, on every 16-bit value.
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

constexpr int code_count = 1 << 16;

/// An input with each bfloat16 once. With an odd `step`, its elements go through the codes in that stride.
Tensor every_bfloat16(Graph& graph, const std::string& name, unsigned step) {
  std::vector<double> values;
  for (unsigned index = 0; index < code_count; ++index) values.push_back(std::bit_cast<float>(index * step << 16));
  return graph.input(name, {code_count}, DType::bfloat16, {.value = values});
}

void check_pairs(const CompileOverrides& overrides) {
  // With a step of 257, many operands have nearly one exponent, so their sums cancel or fall on ties.
  for (const unsigned step : {257U, 40503U}) {
    Graph graph;
    const Tensor a = every_bfloat16(graph, "a", 1);
    const Tensor b = every_bfloat16(graph, "b", step);
    graph.output("sum", graph.add(a, b), DType::bfloat16);
    graph.output("difference", graph.sub(a, b), DType::bfloat16);
    graph.output("product", graph.mul(a, b), DType::bfloat16);
    const Job job = job_on(overrides, graph);
    CHECK(mentions(summary_of(job.plan()).kernels.at(0).sources.at(0), {"in_bfloat16::add", "in_bfloat16::mul"}));
    const HostTensors wanted = job.run_reference(1);
    for (const auto& [name, got] : outputs_of(job)) {
      int wrong = 0;
      for (int index = 0; index < code_count; ++index) {
        const double want = wanted.at(name).at(index);
        const bool is_same = got.at(index) == want && std::signbit(got.at(index)) == std::signbit(want);
        wrong += is_same || (std::isnan(want) && std::isnan(got.at(index))) ? 0 : 1;
      }
      INFO(name);
      CHECK(wrong == 0);
    }
  }
}

void check_gelu(const CompileOverrides& overrides, const std::string& device = "auto") {
  Graph graph;
  graph.output("y", graph.gelu(every_bfloat16(graph, "x", 1)), DType::float32);
  const Job job = job_on(overrides, graph, {.device = device});
  const HostTensor got = outputs_of(job).at("y");
  const HostTensor wanted = job.run_reference(1).at("y");
  for (unsigned index = 0; index < code_count; ++index) {
    const double x = std::bit_cast<float>(index << 16);
    const double want = wanted.at(index);
    const bool is_same = got.at(index) == want || (std::isnan(want) && std::isnan(got.at(index)));
    const double allowed = 3e-7 * std::fabs(want) + 1e-7 * std::min(std::fabs(x), 1.0) + 1e-44;
    if (!is_same && !(std::fabs(got.at(index) - want) <= allowed))
      FAIL("gelu(" << x << ") is " << want << ", not " << got.at(index));
  }
  SUCCEED();
}

}  // namespace

TEST_CASE("bfloat16 in pairs rounds as declared on the twin", "[twin-sizes]") { check_pairs(twin::pretend_gpu()); }
TEST_CASE("bfloat16 in pairs rounds as declared on a GPU", "[gpu-sizes]") { check_pairs(gpu()); }

TEST_CASE("GELU is close over the whole range on the cpu", "[cpu]") { check_gelu({}, "cpu"); }
TEST_CASE("GELU is close over the whole range on the twin", "[twin-sizes]") { check_gelu(twin::pretend_gpu()); }
TEST_CASE("GELU is close over the whole range on a GPU", "[gpu-sizes]") { check_gelu(gpu()); }
