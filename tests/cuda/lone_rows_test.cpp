// A shape with a literal 1 has no axis that tells its rows from its parameters. It must still add up like a batch.
#include "compiler/fusion/fuse.hpp"
#include "cuda/launch_plan.hpp"
#include "cuda/schedule/cost/cost_model.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

enum class Around { nothing, bias_and_residual, gate, scale_with_leading_one };
constexpr std::array surroundings{Around::nothing, Around::bias_and_residual, Around::gate,
                                  Around::scale_with_leading_one};

Graph layernorm_with(Around around, int rows, int width) {
  Graph graph;
  const auto batch = [&](const char* name) { return graph.input(name, {rows, width}, DType::float16); };
  const auto parameter = [&](const char* name) { return graph.input(name, {width}, DType::float32); };
  Tensor x = batch("x");
  if (around == Around::bias_and_residual) x = graph.add(graph.add(x, parameter("bias")), batch("residual"));
  const Tensor scale = around == Around::scale_with_leading_one
                           ? graph.exp(graph.input("scale", {1, width}, DType::float32))
                           : parameter("scale");
  const auto [y, mean, inv_variance] = graph.layernorm(x, scale);
  graph.output("y", around == Around::gate ? graph.mul(y, graph.silu(batch("gate"))) : y, DType::float16);
  graph.output("mean", mean, DType::float32);
  graph.output("inv_variance", inv_variance, DType::float32);
  return graph;
}

void check_bits(const CompileOverrides& overrides, Around around, int width, const std::string& device = "auto") {
  const auto first_row_of = [&](int rows) {
    const Job job = job_on(overrides, layernorm_with(around, rows, width), {.device = device});
    CHECK(mismatch(job) == no_mismatch);
    return map_to_vector(outputs_of(job), [&](const auto& output) {
      return std::string(output.second.view().substr(0, output.second.view().size() / rows));
    });
  };
  INFO("width " << width << ", surroundings " << static_cast<int>(around));
  CHECK((first_row_of(1) == first_row_of(3)));
}

/// Here the guess takes the gate for a row and x for a parameter, which may cost only speed.
void check_wrong_guess(const CompileOverrides& overrides, int width, const std::string& device = "auto") {
  Graph graph;
  const Tensor x = graph.input("x", {width}, DType::float16);
  const Tensor twice = graph.add(x, x);
  const auto [y, mean, inv_variance] = graph.layernorm(twice);
  graph.output("twice", twice, DType::float16);
  graph.output("y", graph.mul(y, graph.input("gate", {1, width}, DType::float16)), DType::float16);
  graph.output("mean", mean, DType::float32);
  INFO("width " << width);
  CHECK(mismatch(job_on(overrides, graph, {.device = device})) == no_mismatch);
}

void check_all_bits(const CompileOverrides& overrides, const std::string& device = "auto") {
  for (const int width : {6, 67, 1001, 4096, 20001, 300000}) {
    for (const Around around : surroundings) check_bits(overrides, around, width, device);
    check_wrong_guess(overrides, width, device);
  }
}

cuda::Schedule chosen_tiling(const Graph& graph) {
  const Fusion fusion = fused_for_cuda(graph);
  const cuda::Workload workload(std::get<Region>(fusion.stages.front()));
  return cuda::rank_schedules(workload, cuda::typical_target("sm_90"), {}).front();
}

}  // namespace

TEST_CASE("a lone row gets the tiling of a batch", "[compiler]") {
  for (const Around around : surroundings) {
    for (const int width : {64, 100, 768, 1001, 1152, 2048, 4096, 5120, 8192, 20001, 65536, 300000}) {
      INFO("width " << width << ", surroundings " << static_cast<int>(around));
      CHECK((chosen_tiling(layernorm_with(around, 1, width)) == chosen_tiling(layernorm_with(around, 300, width))));
    }
  }
}

TEST_CASE("lone rows keep their bits on the twin", "[twin-sizes]") {
  check_bits(twin::pretend_gpu(), Around::bias_and_residual, 67);
  check_bits(twin::pretend_gpu(), Around::gate, 4096);
  for (const int width : {67, 1001, 20001, 300000}) check_wrong_guess(twin::pretend_gpu(), width);
}

TEST_CASE("lone rows keep their bits on the cpu", "[cpu]") { check_all_bits({}, "cpu"); }

TEST_CASE("lone rows keep their bits on a GPU", "[gpu-sizes]") { check_all_bits(gpu()); }
