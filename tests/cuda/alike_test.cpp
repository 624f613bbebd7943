// Regions that do the same work on tensors of their own share launches.
#include "ops/support.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// For each length, a running average that is updated in place. With `sums`, also the sum of other squares.
Graph averages(const std::vector<Dim>& lengths, bool sums = false) {
  Graph graph;
  for (const Dim& length : lengths) {
    if (const auto* symbol = std::get_if<std::string>(&length)) graph.symbol(*symbol, 1);
  }
  for (int index = 0; index < count_of(lengths); ++index) {
    const auto input = [&](const char* stem) {
      return graph.input(stem + std::to_string(index), {lengths[index]}, DType::float32);
    };
    const Tensor mean = input("mean");
    graph.output("next" + std::to_string(index), graph.add(graph.mul(mean, 0.9), graph.mul(input("x"), 0.1)),
                 DType::float32, {.updates = mean});
  }
  for (int index = 0; index < count_of(lengths) && sums; ++index) {
    const Tensor x = graph.input("y" + std::to_string(index), {lengths[index]}, DType::float32);
    graph.output("sum" + std::to_string(index), graph.reduce_sum(graph.mul(x, x)), DType::float32);
  }
  return graph;
}

int count_launches(const Job& job) { return count_of(summary_of(job.plan()).kernels); }

void check_fixed_lengths(const Where& where) {
  const Job job = where.job(averages({64, 1001, 64, 8, 1001, 64, 512}, true));
  CHECK(count_launches(job) == 2);
  CHECK(mismatch(job, 0, 2) == no_mismatch);
  CHECK(mismatch(job, 4) == no_mismatch);
}

/// More regions than one kernel's arguments hold.
void check_lengths_of_their_own(const Where& where) {
  const auto symbols = map_to_vector(indices(0, 45), [](int index) { return "n" + std::to_string(index); });
  Ranges ranges;
  Ranges sizes;
  for (int index = 0; index < count_of(symbols); ++index) {
    ranges[symbols[index]] = {1, 1500};
    sizes[symbols[index]] = 1 + index * 367 % 1500;
  }
  const Graph graph = averages({symbols.begin(), symbols.end()});
  const Job job = where.job(graph, ranges);
  CHECK(count_launches(job) == 2);
  const Job exact = Where{{}, "reference"}.job(graph, sizes);
  CHECK(mismatch(exact, run_steps(job.plan(), exact.sizes(), exact.inputs(), 1)) == no_mismatch);
}

void check_alike(const Where& where) {
  check_fixed_lengths(where);
  check_lengths_of_their_own(where);
}

}  // namespace

TEST_CASE("alike regions on the twin", "[twin-forms]") { check_alike({twin::pretend_gpu()}); }
TEST_CASE("alike regions on a GPU", "[gpu-sizes]") { check_alike({gpu()}); }
