// The copies between tensors and slots, and the graphs that need them.
#include "cpu/moves.hpp"

#include "base/dtype.hpp"
#include "cpu/support.hpp"
#include "support/catch.hpp"

using namespace normrun;
using namespace testing;

namespace {

std::vector<std::byte> counting_bytes(int count) {
  std::vector<std::byte> bytes(count);
  for (int index = 0; index < count; ++index) bytes[index] = static_cast<std::byte>(1 + index % 251);
  return bytes;
}

}  // namespace

TEST_CASE("a non-temporal copy writes exactly its bytes", "[cpu]") {
  const std::vector<std::byte> from = counting_bytes(300);
  for_each_instruction_set([&] {
    for (int offset = 0; offset < 64; ++offset) {
      for (const int count : {0, 1, 63, 64, 65, 300}) {
        std::vector<std::byte> got(400);
        std::vector<std::byte> wanted = got;
        cpu::copy_non_temporal(from.data(), &got[offset], count);
        std::copy_n(from.begin(), count, wanted.begin() + offset);
        REQUIRE(got == wanted);
      }
    }
  });
}

TEST_CASE("a transposition writes exactly its elements", "[cpu]") {
  for_each_instruction_set([] {
    for (const int bytes : {1, 2, 4, 8}) {
      for (const auto& [rows, columns] : {std::pair(1, 5), {3, 20}, {16, 16}, {37, 7}, {17, 35}, {33, 18}}) {
        const int from_stride = (columns + 1) * bytes;
        const int to_stride = (rows + 2) * bytes;
        const std::vector<std::byte> from = counting_bytes(rows * from_stride);
        std::vector<std::byte> got(columns * to_stride);
        std::vector<std::byte> wanted = got;
        cpu::transpose({from.data(), from_stride, got.data(), to_stride, rows, columns}, bytes);
        for (int index = 0; index < rows * columns; ++index) {
          const auto [row, column] = std::div(index, columns);
          std::copy_n(&from[row * from_stride + column * bytes], bytes, &wanted[column * to_stride + row * bytes]);
        }
        REQUIRE(got == wanted);
      }
    }
  });
}

TEST_CASE("tensors of two layouts in one kernel", "[cpu]") {
  for_each_instruction_set([] {
    for (const auto& [channels, dtype] :
         {std::pair(6, DType::float64), {150, DType::float32}, {288, DType::bfloat16}}) {
      for (const bool reads_planes : {true, false}) {
        INFO(channels << " " << reads_planes);
        const Layout first = reads_planes ? Layout::contiguous : Layout::channels_last;
        const Layout second = reads_planes ? Layout::channels_last : Layout::contiguous;
        Graph graph;
        const Tensor x = graph.input("x", {2, channels, 9, 15}, dtype, {.layout = first});
        const Tensor skip = graph.input("skip", {2, channels, 9, 15}, dtype, {.layout = second});
        const Tensor y = graph.add(graph.instancenorm(x).y, skip);
        graph.output("y", y, dtype, {.layout = second});
        graph.output("mask", graph.gt(x, skip), DType::boolean, {.layout = first});
        CHECK(mismatch(on_cpu(graph)) == no_mismatch);
      }
    }
  });
}

TEST_CASE("large outputs whose lines start within cache lines", "[cpu]") {
  for (const int width : {512, 1001, 5001}) {
    INFO(width);
    Graph graph;
    graph.output("y", graph.neg(graph.rmsnorm(graph.input("x", {1'100'000 / width, width}, DType::float32)).y),
                 DType::float32);
    CHECK(mismatch(on_cpu(graph), 1) == no_mismatch);
  }
}
