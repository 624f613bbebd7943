// RoPE on the cpu device, whose lines swap their halves or their pairs.
#include "cpu/support.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// Normalizes each head and turns it in place, by angles that it looks up.
Graph turned_in_place(int head, bool interleaved, DType dtype) {
  Graph graph;
  const Tensor x = graph.input("x", {5, 3, head}, dtype);
  const Tensor angles =
      graph.gather(graph.input("table", {5, 1, head / 2}, DType::float32), graph.input("positions", {5}, DType::int64));
  const Tensor y = graph.rope(graph.rmsnorm(x).y, graph.cos(angles), graph.sin(angles), {.interleaved = interleaved});
  graph.output("next", y, dtype, {.updates = x});
  return graph;
}

/// The heads lie outside the tokens, so several tiles need the same angles. `to` may have the other layout.
Graph turned_heads(int tokens, int head, bool interleaved, Layout to) {
  Graph graph;
  const auto table = [&](const char* name) { return graph.input(name, {tokens, head / 2}, DType::float32); };
  const Tensor y = graph.rope(graph.input("x", {2, 11, tokens, head}, DType::float16), table("cos"), table("sin"),
                              {.interleaved = interleaved});
  graph.output("y", y, DType::float16, {.layout = to});
  return graph;
}

}  // namespace

TEST_CASE("a norm and its rotation are one kernel that works in place", "[cpu]") {
  for_each_instruction_set([] {
    for (const bool interleaved : {false, true}) {
      for (const int head : {4, 6, 80, 128, 1024}) {
        INFO(head << (interleaved ? " in pairs" : " in halves"));
        const Job job = on_cpu(turned_in_place(head, interleaved, head == 80 ? DType::float64 : DType::float32));
        CHECK(mismatch(job, 0, 2) == no_mismatch);
        CHECK(summary_of(job.plan()).kernels.size() == 1);
        CHECK(job.plan().workspace_bytes() == 0);
      }
    }
  });
}

TEST_CASE("rotations that span several tiles, strips and layouts", "[cpu]") {
  for_each_instruction_set([] {
    for (const bool interleaved : {false, true}) {
      for (const auto& [tokens, head] : {std::pair(700, 48), std::pair(3, 1026), std::pair(9, 512)}) {
        INFO(tokens << " by " << head << (interleaved ? " in pairs" : " in halves"));
        const Layout to = head == 512 ? Layout::channels_last : Layout::contiguous;
        CHECK(mismatch(on_cpu(turned_heads(tokens, head, interleaved, to))) == no_mismatch);
      }
    }
  });
}

TEST_CASE("a rotation before sums that take all of a line, a part of it, or none", "[cpu]") {
  for (const bool interleaved : {false, true}) {
    for (const std::vector<int>& axes : {std::vector{0, 1, 2}, {1, 2}, {2}, {0}}) {
      Graph graph;
      const auto table = [&](const char* name) { return graph.input(name, {32}, DType::float32); };
      const Tensor x = graph.rmsnorm(graph.input("x", {axes.size() == 3 ? 5000 : 50, 64}, DType::float32)).y;
      const Tensor y = graph.rope(x, table("cos"), table("sin"), {.interleaved = interleaved});
      graph.output("y", y, DType::float32);
      graph.output("sums", graph.reduce_sum(graph.reshape(y, {-1, 4, 16}), {axes}), DType::float32);
      INFO(graph.to_json());
      CHECK(mismatch(on_cpu(graph)) == no_mismatch);
    }
  }
}
