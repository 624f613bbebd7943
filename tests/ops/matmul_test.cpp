// Products in every way that operands can lie, against the reference device.
#include "base/error.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

struct Case {
  std::string inputs;
  std::string nodes;
  /// With cuBLASLt: the product alone, unless an operand must be copied or work is left after it. Two such copies
  /// share a launch.
  std::size_t launches;
  std::string output = "{'dtype': 'float16'}";
};

std::string half(const char* name, const char* shape, const char* more = "") {
  return fmt::format("'{}': {{'shape': [{}], 'dtype': 'float16'{}}}", name, shape, more);
}

std::string node(const char* op, const char* inputs, const char* output, const char* more = "") {
  return fmt::format("{{'op': '{}', 'inputs': [{}], 'outputs': ['{}']{}}}", op, inputs, output, more);
}

std::vector<Case> cases() {
  const std::string plain = half("a", "'n', 24") + ", " + half("b", "24, 40");
  const std::string product = node("matmul", "'a', 'b'", "y");
  const std::string biased = node("matmul", "'a', 'b', 'c'", "p") + ", ";
  const std::string with_bias = plain + ", " + half("c", "40");
  return {
      {plain, product, 1},
      {plain, product, 1, "{'dtype': 'float32'}"},
      {plain, product, 1, "{'dtype': 'float16', 'strides': [43, 1]}"},
      {plain, product, 2, "{'dtype': 'float16', 'strides': [1, 50]}"},
      {plain, product, 2, "{'dtype': 'bfloat16'}"},
      {with_bias, biased + node("relu", "'p'", "y"), 1},
      {with_bias, biased + node("gelu", "'p'", "y", ", 'approximate': 'tanh'"), 1},
      {with_bias, biased + node("silu", "'p'", "y"), 2},
      {with_bias, biased + node("layernorm", "'p'", "y"), 2},
      {plain + ", " + half("c", "'n', 40"),
       node("matmul", "'a', 'b', 'c', 0.5, -2", "p") + ", " + node("relu", "'p'", "y"), 1},
      {plain + ", " + half("c", "'n', 1"), node("matmul", "'a', 'b', 'c'", "y"), 2},
      {half("t", "24, 'n'") + ", " + half("u", "40, 24"),
       node("transpose", "'t'", "a", ", 'perm': [1, 0]") + ", " + node("transpose", "'u'", "b", ", 'perm': [1, 0]") +
           ", " + product,
       1},
      {half("a", "'n', 5, 7") + ", " + half("b", "7, 3") + ", " + half("c", "3"), biased + node("relu", "'p'", "y"), 1},
      {half("a", "5, 8") + ", " + half("b", "'n', 8, 16") + ", " + half("c", "16"), biased + node("relu", "'p'", "y"),
       1},
      {half("a", "'n', 2, 5, 7") + ", " + half("b", "'n', 2, 7, 1"), product, 1},
      {half("a", "'n', 1, 5, 8") + ", " + half("b", "3, 8, 4"), product, 2},
      {half("a", "'n', 24", ", 'strides': [50, 2]") + ", " + half("b", "24, 40", ", 'strides': [0, 1]"), product, 2},
      {half("a", "'n', 0") + ", " + half("b", "0, 4"), product, 1},
      {half("a", "1, 1", ", 'host': true") + ", " + half("b", "1, 'n'"), product, 2},
      {"'a': {'shape': ['n', 32], 'dtype': 'float8_e4m3fn'}, 'b': {'shape': [32, 16], 'dtype': 'float8_e4m3fn'}",
       product, 2, "{'dtype': 'bfloat16'}"},
      {"'a': {'shape': ['n', 9], 'dtype': 'float64'}, 'b': {'shape': [9, 5], 'dtype': 'float64'}", product, 1,
       "{'dtype': 'float64'}"},
      {"'a': {'shape': ['n', 999], 'dtype': 'float32'}, 'b': {'shape': [999, 64], 'dtype': 'float32'}", product, 1,
       "{'dtype': 'float32'}"},
      {half("a", "'n', 24") + ", " + half("b", "24, 24"), product, 2, "{'dtype': 'float16', 'updates': 'a'}"},
  };
}

void check_products(const CompileOverrides& overrides, const std::string& device, bool counts_launches = false) {
  for (const Case& one : cases()) {
    const Graph graph =
        graph_of(fmt::format("'symbols': {{'n': 19}}, 'inputs': {{{}}}, 'nodes': [{}], 'outputs': {{'y': {}}}",
                             one.inputs, one.nodes, one.output));
    INFO(graph.to_json());
    const Job job = job_on(overrides, graph, {.device = device, .dims = {{"n", {1, 48}}}});
    if (counts_launches) CHECK(summary_of(job.plan()).kernels.size() == one.launches);
    CHECK(mismatch(job) == no_mismatch);
    if (device != "auto") CHECK(mismatch(job, 1) == no_mismatch);
  }
}

}  // namespace

TEST_CASE("products on the cpu", "[cpu]") { check_products({}, "cpu"); }
TEST_CASE("products on the twin", "[twin-forms]") { check_products(twin::pretend_gpu(80), "auto", true); }

TEST_CASE("products on a GPU", "[gpu-forms]") { check_products(gpu(), "cuda"); }

TEST_CASE("operands that do not fit are refused", "[graph]") {
  const auto refusal = [](const std::string& inputs) {
    return refusal_of([&] {
      graph_of("'inputs': {" + inputs + "}, 'nodes': [" + node("matmul", "'a', 'b'", "y") +
               "], 'outputs': {'y': {'dtype': 'float16'}}")
          .validate();
    });
  };
  CHECK(mentions(refusal(half("a", "4") + ", " + half("b", "4, 2")), {"\"a\"", "rank 2"}));
  CHECK(mentions(refusal(half("a", "3, 4") + ", " + half("b", "5, 2")), {"[5, 2]", "[3, 4]"}));
  CHECK(mentions(refusal(half("a", "2, 3, 4") + ", " + half("b", "3, 4, 2")), {"batch axes"}));
  CHECK(mentions(refusal(half("a", "3, 4") + ", 'b': {'shape': [4, 2], 'dtype': 'float32'}"), {"float32", "float16"}));
}
