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
