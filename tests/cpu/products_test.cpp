// The CPU's ways to multiply matrices, at sizes on both sides of where one gives way to the next.
#include <spdlog/fmt/fmt.h>

#include "cpu/support.hpp"
#include "harness/paranoid.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"

using namespace normrun;
using namespace testing;

namespace {

struct ProductSizes {
  int batches;
  int rows;
  int columns;
  int depth;
};

/// b has gaps between its lines, and so has y.
Graph product_graph(const ProductSizes& sizes, const char* dtype, bool is_transposed) {
  const int pitch = (is_transposed ? sizes.depth : sizes.columns) + 3;
  const int lines = is_transposed ? sizes.columns : sizes.depth;
  return graph_of(fmt::format(
      R"('symbols': {{'rows': {1}}},
         'inputs': {{'a': {{'shape': [{0}, 'rows', {3}], 'dtype': '{4}'}},
                    'b': {{'shape': [{0}, {3}, {2}], 'dtype': '{4}', 'strides': [{5}, {6}, {7}]}}}},
         'nodes': [{{'op': 'matmul', 'inputs': {{'a': 'a', 'b': 'b', 'alpha': 0.5}}, 'outputs': ['y']}}],
         'outputs': {{'y': {{'dtype': 'float32', 'strides': [['rows', {8}], {8}, 1]}}}})",
      sizes.batches, sizes.rows, sizes.columns, sizes.depth, dtype, lines * pitch, is_transposed ? 1 : pitch,
      is_transposed ? pitch : 1, sizes.columns + 1));
}

}  // namespace

TEST_CASE("products of few, some and many rows", "[cpu]") {
  const std::vector<ProductSizes> all_sizes{{1, 1, 203, 333}, {3, 7, 17, 16},  {2, 8, 15, 40},   {1, 9, 101, 97},
                                            {3, 33, 5, 100},  {1, 83, 53, 96}, {1, 256, 26, 99}, {3, 257, 19, 17}};
  for_each_instruction_set([&] {
    for (const ProductSizes& sizes : all_sizes) {
      for (const char* dtype : {"float32", "float16", "bfloat16"}) {
        for (const bool is_transposed : {false, true}) {
          const Graph graph = product_graph(sizes, dtype, is_transposed);
          INFO(graph.to_json());
          CHECK(mismatch(on_cpu(graph, {.threads = 2}), 1) == no_mismatch);
        }
      }
    }
  });
}

TEST_CASE("a plan for a range has the scratch memory of every way that its sizes take", "[cpu]") {
  for (const int rows : {1, 40, 256, 300}) {
    const Graph graph = product_graph({1, rows, 100, 128}, "bfloat16", true);
    const Job job = on_cpu(graph, {.dims = {{"rows", {1, 300}}}, .threads = 2});
    CHECK(mismatch(job) == no_mismatch);
    CHECK(find_memory_fault(job, 1).empty());
  }
}

TEST_CASE("a 16-bit b is widened in several panels", "[cpu]") {
  const Job job = on_cpu(product_graph({1, 33, 1100, 1000}, "float16", false), {.threads = 2});
  CHECK(mismatch(job) == no_mismatch);
  CHECK(find_memory_fault(job, 1).empty());
}

TEST_CASE("dequantized weights are multiplied in panels, and never lie whole in memory", "[cpu]") {
  struct Weights {
    const char* dtype;
    const char* shape;
    const char* scales;
    int axis = 1;
  };
  // The depth is 1024. Scales are by tensor, by column and by block, and no panel divides the columns.
  const std::vector<Weights> out_in{{"int8", "650, 1024", "1, 1"},
                                    {"int8", "651, 1024", "651, 1"},
                                    {"float4_e2m1fn", "650, 1024", "650, 64"},
                                    {"float8_e4m3fn", "672, 1024", "672, 8"}};
  const std::vector<Weights> in_out{{"int8", "1024, 2150", "1, 1"},
                                    {"float4_e2m1fn", "1024, 2150", "64, 2150", 0},
                                    {"float8_e4m3fn", "1024, 1120", "1024, 35"}};
  for (const bool is_transposed : {true, false}) {
    for (const Weights& weights : is_transposed ? out_in : in_out) {
      for (const auto& [rows, dtype, threads] : {std::tuple{1, "bfloat16", 2}, {11, "float32", 3}}) {
        const Graph graph = graph_of(fmt::format(
            R"('symbols': {{'rows': {0}}}, 'intermediates': {{'w': {{'dtype': '{1}'}}}},
               'inputs': {{'a': {{'shape': ['rows', 1024], 'dtype': '{1}'}}, 'q': {{'shape': [{2}], 'dtype': '{3}'}},
                          'scale': {{'shape': [{4}], 'dtype': 'float32'}}}},
               'nodes': [{{'op': 'dequantize', 'inputs': ['q', 'scale'], 'outputs': ['w'], 'axis': {6}}},
                         {{'op': 'transpose', 'inputs': ['w'], 'outputs': ['b'], 'perm': [{5}]}},
                         {{'op': 'matmul', 'inputs': ['a', 'b'], 'outputs': ['y']}}],
               'outputs': {{'y': {{'dtype': 'float32'}}}})",
            rows, dtype, weights.shape, weights.dtype, weights.scales, is_transposed ? "1, 0" : "0, 1", weights.axis));
        INFO(graph.to_json());
        const Job job = on_cpu(graph, {.dims = {{"rows", {1, 16}}}, .threads = threads});
        CHECK(mentions(summary_of(job.plan()).kernels.back().schedules[0], {"in panels"}));
        CHECK(mismatch(job, 1) == no_mismatch);
        CHECK(find_memory_fault(job, 1).empty());
        CHECK(same_bits(outputs_of(job), outputs_of(on_cpu(graph, {.dims = {{"rows", {1, 16}}}, .threads = 1}))));
      }
    }
  }
}
