// What our own product kernels take in, and what they must leave alone. Random graphs try their forms at large.
#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "harness/against_reference.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

struct ProductCase {
  const char* name;
  int rows;
  std::string graph;
  /// How each kernel's schedule begins.
  std::vector<std::string> kernels;
};

std::string brain(const char* name, const char* shape, const char* more = "") {
  return fmt::format("'{}': {{'shape': [{}], 'dtype': 'bfloat16'{}}}", name, shape, more);
}

std::string weights(const char* name, const char* shape) {
  return brain(name, shape, ", 'init': {'normal': [0, 0.1]}");
}

/// x times the transpose of weights, as a linear layer of PyTorch's has them.
std::string linear(const char* x, const char* weight, const char* y) {
  return fmt::format(
      "{{'op': 'transpose', 'inputs': ['{1}'], 'outputs': ['{1}.t'], 'perm': [1, 0]}}, "
      "{{'op': 'matmul', 'inputs': ['{0}', '{1}.t'], 'outputs': ['{2}']}}",
      x, weight, y);
}

std::string step(const char* op, const char* inputs, const char* output, const char* more = "") {
  return fmt::format("{{'op': '{}', 'inputs': [{}], 'outputs': ['{}']{}}}", op, inputs, output, more);
}

std::string graph(const std::vector<std::string>& inputs, const std::vector<std::string>& nodes, const char* outputs,
                  const char* intermediates = "") {
  return fmt::format(
      "'symbols': {{'n': 1}}, 'inputs': {{{}}}, 'intermediates': {{{}}}, 'nodes': [{}], 'outputs': {{{}}}",
      fmt::join(inputs, ", "), intermediates, fmt::join(nodes, ", "), outputs);
}

std::vector<ProductCase> product_cases() {
  const std::string x = brain("x", "'n', 64");
  const std::string norm = step("rmsnorm", "'x'", "normed");
  const char* const only_y = "'y': {'dtype': 'bfloat16'}";
  const std::vector gate{linear("normed", "gate", "g"), linear("normed", "up", "u"), step("silu", "'g'", "s"),
                         step("mul", "'s', 'u'", "m")};
  const std::string layer = graph(
      {x, weights("gate", "96, 64"), weights("up", "96, 64"), weights("down", "64, 96"), weights("next", "40, 64")},
      {norm, gate[0], gate[1], gate[2], gate[3], linear("m", "down", "d"), step("add", "'x', 'd'", "h"),
       step("layernorm", "'h'", "o"), linear("o", "next", "y")},
      only_y, "'normed': {'dtype': 'bfloat16'}, 'm': {'dtype': 'bfloat16'}");
  const std::string batchnorm = graph(
      {x, weights("first", "64, 64"), weights("second", "32, 64")},
      {linear("x", "first", "p"), step("batchnorm", "'p'", "b"), step("relu", "'b'", "r"), linear("r", "second", "y")},
      only_y, "'p': {'dtype': 'bfloat16'}");
  const std::string bias_gradient = graph({x, brain("saved", "'n', 136"), weights("w", "64, 136")},
                                          {step("matmul", "'x', 'w'", "p"), step("mul", "'p', 'saved'", "y"),
                                           step("reduce_sum", "'y'", "sums", ", 'axes': [0]")},
                                          "'y': {'dtype': 'bfloat16'}, 'sums': {'dtype': 'float32'}");
  const std::string long_rows =
      graph({brain("x", "'n', 3104"), weights("w", "264, 3104")}, {linear("x", "w", "y")}, only_y);
  return {
      {"a layer of few rows is a kernel for each product, and a gate's two share one",
       3,
       layer,
       {"few_rows", "few_rows", "few_rows"}},
      {"a norm that is an output keeps its own order of additions",
       3,
       graph({x, weights("w", "16, 64")}, {norm, linear("normed", "w", "y")},
             "'y': {'dtype': 'bfloat16'}, 'normed': {'dtype': 'bfloat16'}"),
       {"registers", "few_rows"}},
      {"no block overwrites rows that another still reads",
       2,
       graph({x, weights("w", "64, 64")}, {linear("x", "w", "p"), step("add", "'x', 'p'", "y")},
             "'y': {'dtype': 'bfloat16', 'updates': 'x'}"),
       {"few_rows", "registers"}},
      {"narrow weights are not widened in memory",
       1,
       graph({x, "'q': {'shape': [48, 64], 'dtype': 'float4_e2m1fn'}",
              "'scale': {'shape': [48, 4], 'dtype': 'float8_e4m3fn'}"},
             {step("dequantize", "'q', 'scale'", "w"), linear("x", "w", "y")}, only_y),
       {"few_rows"}},
      {"one long row stays while the weights stream", 1, long_rows, {"few_rows"}},
      {"many long rows stream too", 9, long_rows, {"few_rows"}},
      {"a batchnorm lies in the products around it", 1000, batchnorm, {"many_rows", "many_rows"}},
      {"a bias's gradient is summed in an epilogue", 2100, bias_gradient, {"many_rows"}},
      {"with many rows, row norms keep their own kernels",
       520,
       layer,
       {"registers", "many_rows", "many_rows", "registers", "many_rows"}},
  };
}

void check_product_cases(const CompileOverrides& overrides, bool checks_kernels) {
  for (const ProductCase& one : product_cases()) {
    INFO(one.name);
    const Job job = job_on(overrides, graph_of(one.graph), {.dims = {{"n", one.rows}}});
    const auto kernels = map_to_vector(summary_of(job.plan()).kernels, [](const PlanSummary::Kernel& kernel) {
      return kernel.schedules[0].substr(0, kernel.schedules[0].find(' '));
    });
    if (checks_kernels) CHECK(kernels == one.kernels);
    const HostTensors outputs = outputs_of(job);
    for (const Comparison& comparison : compare_with_reference(job, outputs, 1, {}))
      CHECK(comparison.failure == no_mismatch);
    CHECK(same_bits(outputs, outputs_of(job, 1)));
  }
}

}  // namespace

TEST_CASE("product kernels on the twin", "[twin-forms]") { check_product_cases(twin::pretend_gpu(), true); }

// cuBLASLt's bits may depend on a pointer's alignment, so the cases must not go to it on a real card either.
TEST_CASE("an H100 takes the product cases and the chains of batchnorms into our kernels", "[compiler]") {
  const auto uses_library = [](const Graph& graph, const Options& options) {
    const Plan plan = Internals::compile(graph, options, twin::idle_gpu());
    return contains(map_to_vector(summary_of(plan).kernels, [](const auto& kernel) { return kernel.multiplier; }),
                    PlanSummary::Multiplier::library);
  };
  for (const ProductCase& one : product_cases()) {
    INFO(one.name);
    CHECK_FALSE(uses_library(graph_of(one.graph), {.dims = {{"n", one.rows}}}));
  }
  for (const std::string size : {"25088x1024", "401408x256"})
    CHECK_FALSE(uses_library(Graph::load(in_source("graphs/chains/prefill_genstats_" + size + ".json")), {}));
}

TEST_CASE("product kernels on a GPU", "[gpu-forms]") { check_product_cases(gpu(), false); }

TEST_CASE("without fusion, and before sm_90 with many rows, cuBLASLt multiplies", "[compiler]") {
  const auto schedule = [](const Options& options) {
    const Graph product = graph_of(graph({brain("x", "'n', 512"), weights("w", "2048, 512")}, {linear("x", "w", "y")},
                                         "'y': {'dtype': 'bfloat16'}"));
    return summary_of(Internals::compile(product, options, {.is_dry_run = true})).kernels.at(0).schedules.at(0);
  };
  CHECK(mentions(schedule({.arch = "sm_86", .dims = {{"n", 8}}}), {"few_rows"}));
  CHECK(mentions(schedule({.arch = "sm_90", .dims = {{"n", 16384}}}), {"many_rows"}));
  CHECK(schedule({.arch = "sm_80", .dims = {{"n", 16384}}}) == "by cuBLASLt");
  CHECK(schedule({.arch = "sm_90", .dims = {{"n", 8}}, .fuse = false}) == "by cuBLASLt");
}
