// Results that are written in pieces, and stores that must find the kernel which computes them.
#include "ops/support.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// Each pixel becomes a tile of 2 by 2, and the image then loses its last row and column.
Graph cropped_tiles() {
  Graph graph;
  const Tensor x = graph.input("x", {3, 5, 1, 4, 1, 16}, DType::bfloat16);
  const auto row = [&](double factor) { return graph.concat({graph.mul(x, factor), graph.add(x, factor)}, 4); };
  const Tensor image = graph.reshape(graph.concat({row(2), row(3)}, 2), {3, 10, 8, 16});
  graph.output("y", graph.slice(graph.slice(image, 1, {.stop = 9}), 2, {.stop = 7}), DType::bfloat16);
  return graph;
}

Graph padded_odd_rows() {
  Graph graph;
  graph.output("y", graph.pad(graph.exp(graph.input("x", {3, 1027}, DType::bfloat16)), -1, {.after = 5}),
               DType::bfloat16);
  return graph;
}

Graph softmax_with_mask() {
  Graph graph;
  const Tensor seed = graph.input("seed", {}, DType::int64);
  const DropoutResult dropped =
      graph.dropout(graph.softmax(graph.input("x", {6, 128}, DType::float32)), seed, seed, 0.3);
  graph.output("mask", dropped.mask, DType::boolean);
  graph.output("y", dropped.y, DType::float32);
  return graph;
}

/// A pixel's 24 copied channels and its 24 normalized ones share a sector.
Graph copy_beside_a_batchnorm() {
  Graph graph;
  const auto input = [&](const char* name) {
    return graph.input(name, {5, 24, 9, 9}, DType::bfloat16, {.layout = Layout::channels_last});
  };
  graph.output("y", graph.concat({input("skip"), graph.relu(graph.batchnorm(input("x")).y)}, 1), DType::bfloat16,
               {.layout = Layout::channels_last});
  return graph;
}

void check_pieces(const Where& where) {
  for (const Graph& graph : {cropped_tiles(), padded_odd_rows(), softmax_with_mask(), copy_beside_a_batchnorm()}) {
    INFO(graph.to_json());
    const Job job = where.job(graph);
    CHECK(summary_of(job.plan()).kernels.size() == 1);
    CHECK(mismatch(job) == no_mismatch);
    CHECK(mismatch(job, 1) == no_mismatch);
  }
}

}  // namespace

TEST_CASE("pieces and masks share their kernel on the twin", "[twin-forms]") { check_pieces({twin::pretend_gpu()}); }
TEST_CASE("pieces and masks share their kernel on a GPU", "[gpu-forms]") { check_pieces({gpu()}); }
