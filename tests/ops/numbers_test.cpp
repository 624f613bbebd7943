// The rules on numbers: exact integers, quotients that reach a decision, and norms whose squares overflow.
#include <cmath>

#include "ops/support.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// No float holds it.
constexpr std::int64_t wide = (std::int64_t{1} << 60) + 1;

void check_integer_arithmetic(const Where& where) {
  Graph graph;
  const Tensor a = graph.input("a", {6}, DType::int64);
  const Tensor b = graph.input("b", {6}, DType::int64);
  const Tensor host = graph.input("host", {}, DType::int64, {.host = true});
  graph.output("sum", graph.add(a, b), DType::int64);
  graph.output("quotient", graph.floor_div(a, b), DType::int64);
  graph.output("remainder", graph.mod(a, b), DType::int64);
  graph.output("narrowed", graph.abs(b), DType::int32);
  graph.output("places", graph.sub(graph.add(graph.iota({6}), host), wide), DType::int64);
  const HostTensors got = run_with(where.job(graph), {{"a", int64_tensor({6}, {7, -7, 7, wide, INT64_MIN, INT64_MAX})},
                                                      {"b", int64_tensor({6}, {-2, 2, 0, 2, -1, wide})},
                                                      {"host", int64_tensor({}, {wide + 2})}});
  CHECK(integers_in(got.at("sum")) == Extents{5, -5, 7, wide + 2, INT64_MAX, INT64_MIN + wide - 1});
  CHECK(integers_in(got.at("quotient")) == Extents{-4, -4, 0, wide / 2, INT64_MIN, 7});
  CHECK(integers_in(got.at("remainder")) == Extents{-1, 1, 0, 1, 0, INT64_MAX - 7 * wide});
  CHECK(integers_in(got.at("narrowed")) == Extents{2, 2, 0, 2, 1, INT32_MAX});
  CHECK(integers_in(got.at("places")) == Extents{2, 3, 4, 5, 6, 7});
}

void check_integer_reductions(const Where& where) {
  Graph graph;
  const Tensor x = graph.input("x", {2, 3}, DType::int64);
  graph.output("sums", graph.reduce_sum(x, {{1}}), DType::int64);
  graph.output("maxima", graph.reduce_max(x, {{1}}), DType::int64);
  graph.output("minima", graph.reduce_min(x, {{1}}), DType::int64);
  const HostTensors got =
      run_with(where.job(graph), {{"x", int64_tensor({2, 3}, {wide, wide + 1, 3, -wide - 1, -wide, -wide - 2})}});
  CHECK(integers_in(got.at("sums")) == Extents{2 * wide + 4, -3 * wide - 3});
  CHECK(integers_in(got.at("maxima")) == Extents{wide + 1, -wide});
  CHECK(integers_in(got.at("minima")) == Extents{3, -wide - 2});
}

/// 1 / 0.1 rounds up to 10, though 0.1 fits into 1 only nine times.
void check_floored_floats(const Where& where) {
  const HostTensors got = outputs_of(where.job(graph_of(R"(
      'inputs': {'a': {'shape': [4], 'dtype': 'float32', 'value': [1, -7.5, 7.5, -6]},
                 'b': {'shape': [4], 'dtype': 'float32', 'value': [0.1, 2, -2, 3]}},
      'nodes': [{'op': 'floor_div', 'inputs': ['a', 'b'], 'outputs': ['quotient']},
                {'op': 'mod', 'inputs': ['a', 'b'], 'outputs': ['remainder']}],
      'outputs': {'quotient': {'dtype': 'float32'}, 'remainder': {'dtype': 'float32'}})")));
  CHECK(numbers_in(got.at("quotient")) == Numbers{9, -4, -4, -2});
  CHECK(numbers_in(got.at("remainder")) == Numbers{std::fmod(1.0F, 0.1F), 0.5, -0.5, 0});
}

/// 41 * (1 / 41) is less than 1 in float32.
void check_deciding_quotients(const Where& where) {
  const HostTensors got = outputs_of(where.job(graph_of(R"(
      'inputs': {'n': {'shape': [128, 1], 'dtype': 'float32', 'init': {'sequence': [1, 1]}},
                 'ones': {'shape': [128, 8], 'dtype': 'float32', 'init': {'constant': 1}}},
      'nodes': [{'op': 'mul', 'inputs': ['ones', 'n'], 'outputs': ['x']},
                {'op': 'div', 'inputs': ['x', 'n'], 'outputs': ['by_row']},
                {'op': 'floor', 'inputs': ['by_row'], 'outputs': ['floors']},
                {'op': 'mul', 'inputs': ['ones', 41], 'outputs': ['multiples']},
                {'op': 'div', 'inputs': ['multiples', 41], 'outputs': ['by_number']},
                {'op': 'ge', 'inputs': ['by_number', 1], 'outputs': ['reaches']}],
      'outputs': {'floors': {'dtype': 'float32'}, 'reaches': {'dtype': 'float32'}})")));
  CHECK(numbers_in(got.at("floors")) == Numbers(1024, 1));
  CHECK(numbers_in(got.at("reaches")) == Numbers(1024, 1));
}

/// The divisors' reciprocals overflow, and underflow.
void check_extreme_divisors(const Where& where) {
  const HostTensors got = outputs_of(where.job(graph_of(R"(
      'inputs': {'divisor': {'shape': [3, 1], 'dtype': 'float32', 'value': [1e-42, 3e38, -1e-39]},
                 'ones': {'shape': [3, 8], 'dtype': 'float32', 'init': {'constant': 1}}},
      'nodes': [{'op': 'mul', 'inputs': ['ones', 'divisor'], 'outputs': ['x']},
                {'op': 'div', 'inputs': ['x', 'divisor'], 'outputs': ['y']}],
      'outputs': {'y': {'dtype': 'float32'}})")));
  CHECK(numbers_in(got.at("y")) == Numbers(24, 1));
}

/// The product of the two factors overflows, and neither product with x does.
void check_large_factors(const Where& where) {
  CHECK(mismatch(where.job(graph_of(R"(
      'inputs': {'x': {'shape': [64, 256], 'dtype': 'float32', 'init': {'uniform': [1e-30, 2e-30]}},
                 'a': {'shape': [256], 'dtype': 'float32', 'init': {'constant': 1e25}},
                 'b': {'shape': [256], 'dtype': 'float32', 'init': {'constant': 2e25}}},
      'nodes': [{'op': 'mul', 'inputs': ['x', 'a'], 'outputs': ['once']}, {'op': 'mul', 'inputs': ['once', 'b'], 'outputs': ['twice']},
                {'op': 'reduce_max', 'inputs': ['twice'], 'outputs': ['y'], 'axes': [0]}],
      'outputs': {'y': {'dtype': 'float32'}})"))) == no_mismatch);
}

void check_overflowing_norms(const Where& where) {
  const HostTensors got = outputs_of(where.job(graph_of(R"(
      'inputs': {'x': {'shape': [4, 2, 64], 'dtype': 'float32', 'init': {'normal': [0, 1e25]}}},
      'nodes': [{'op': 'rmsnorm', 'inputs': ['x'], 'outputs': ['rows']}, {'op': 'batchnorm', 'inputs': ['x'], 'outputs': ['channels']}],
      'outputs': {'rows': {'dtype': 'float32'}, 'channels': {'dtype': 'float32'}})")));
  for (const auto& [name, y] : got) CHECK(!contains(numbers_in(y), 0.0));
}

void check_numbers(const Where& where) {
  INFO(where.device);
  for (const auto check :
       {check_integer_arithmetic, check_integer_reductions, check_floored_floats, check_deciding_quotients,
        check_extreme_divisors, check_large_factors, check_overflowing_norms})
    check(where);
}

}  // namespace

TEST_CASE("numbers on the host", "[cpu]") {
  check_numbers({{}, "reference"});
  check_numbers({{}, "cpu"});
}
TEST_CASE("numbers on the twin", "[twin-forms]") { check_numbers({twin::pretend_gpu()}); }
TEST_CASE("numbers on a GPU", "[gpu-indexing]") { check_numbers({gpu()}); }
