// The cpu device against the reference, under each instruction set that this machine has.
#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cpu/chain.hpp"
#include "cpu/support.hpp"
#include "support/random_graph.hpp"

using namespace normrun;
using namespace testing;

namespace {

HostTensor run_on(const char* device, const Graph& graph, const HostTensor& x) {
  const Plan plan = Plan::compile(graph, {.device = device, .cache = false});
  BoundExecutor bound(plan, {});
  bound.upload(plan.slot("x"), x);
  bound.executor().execute();
  return bound.download(plan.slot("y"));
}

/// Every value of a 16-bit dtype, and with `nudges` its float32 neighbours and the midpoints to the next.
HostTensor every_value(DType dtype, bool nudges) {
  const std::int64_t count = std::int64_t{1} << 8 * bytes_of(dtype);
  HostTensor codes(dtype, {count});
  for (std::int64_t code = 0; code < count; ++code)
    std::memcpy(&codes.bytes[code * bytes_of(dtype)], &code, bytes_of(dtype));
  if (!nudges) return codes;
  HostTensor values(DType::float32, {4 * count});
  for (std::int64_t code = 0; code < count; ++code) {
    const auto middle = static_cast<float>((codes.at(code) + codes.at((code + 1) % count)) / 2);
    int index = 0;
    for (const double value : {codes.at(code), double{middle}, double{std::nextafter(middle, 0.0F)},
                               double{std::nextafter(middle, 2 * middle)}})
      values.set(4 * code + index++, value);
  }
  // NaNs that a careless rounding turns into numbers.
  const std::array<std::uint32_t, 4> nans{0xffffffff, 0x7fffffff, 0x7f800001, 0xff800001};
  std::memcpy(values.bytes.data(), nans.data(), sizeof(nans));
  return values;
}

}  // namespace

TEST_CASE("random graphs on the cpu", "[cpu]") {
  for_each_instruction_set([&] {
    for (const unsigned seed : seeds(200)) {
      const Graph graph = random_graph(seed, seed % 40 == 39);
      INFO("seed " << seed << "\n" << graph.to_json());
      CHECK(mismatch(on_cpu(graph, {.fuse = seed % 11 != 0, .reuse = seed % 7 != 0}), seed % 5 == 0 ? 1 : 0) ==
            no_mismatch);
    }
  });
}

TEST_CASE("each pass of a common norm is one microkernel", "[cpu]") {
  for_each_instruction_set([] {
    if (std::ssize(cpu::microkernels_for(false).functions) != std::ssize(cpu::all_microkernels())) return;
    for (const auto& file : std::filesystem::directory_iterator(in_source("graphs/bench"))) {
      if (mentions(file.path().string(), {"gemm"}) || mentions(file.path().string(), {"fp8"})) continue;
      const Plan plan = Plan::load(file.path(), {.device = "cpu", .cache = false});
      const std::string& tiling = summary_of(plan).kernels.at(0).schedules.at(0);
      INFO(file.path() << ": " << tiling);
      CHECK((tiling.ends_with("per pass: 1 + 1") || tiling.ends_with("per pass: 1")));
    }
  });
}

TEST_CASE("lines of every length around a group and a strip", "[cpu]") {
  for_each_instruction_set([] {
    const int group = cpu::microkernels_for(false).group;
    const int strip = cpu::groups_per_strip * group;
    for (const int width : {group - 1, group + 1, strip - 1, strip + 1, strip + group, 2 * strip + group - 1}) {
      INFO(width);
      Graph graph;
      const Tensor x = graph.input("x", {70, width}, DType::bfloat16);
      const Tensor total = graph.input("total", {70, width}, DType::float32);
      const Tensor y = graph.layernorm(graph.tanh(x)).y;
      graph.output("next", graph.add(total, y), DType::float32, {.updates = total});
      graph.output("columns", graph.reduce_sum(y, {{0}}), DType::float32);
      graph.output("channels", graph.batchnorm(x).y, DType::bfloat16);
      CHECK(mismatch(on_cpu(graph), 0, 2) == no_mismatch);
    }
  });
}

TEST_CASE("small planes in small and large batches", "[cpu]") {
  for (const int batch : {3, 48, 49}) {
    INFO(batch);
    Graph graph;
    const Tensor x = graph.add(graph.input("x", {batch, 72, 7, 7}, DType::float32), 100);
    graph.output("y", graph.batchnorm(x).y, DType::float32);
    graph.output("largest", graph.reduce_max(x, {{0, 2, 3}}), DType::float32);
    CHECK(mismatch(on_cpu(graph)) == no_mismatch);
  }
}

TEST_CASE("a row whose first value lies far out keeps its precision", "[cpu]") {
  Graph graph;
  graph.output("y", graph.layernorm(graph.input("x", {1, 1000}, DType::float32)).inv_variance, DType::float32);
  HostTensor x(DType::float32, {1, 1000});
  for (int index = 0; index < 1000; ++index) x.set(index, index == 0 ? 12345.678 : std::sin(index));
  for_each_instruction_set([&] {
    const double wanted = run_on("reference", graph, x).at(0);
    CHECK(std::fabs(run_on("cpu", graph, x).at(0) / wanted - 1) < 2e-6);
  });
}

TEST_CASE("bits depend on neither threads nor alignment", "[cpu]") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    const Graph graph = random_graph(seed, true);
    if (mentions(graph.to_json(), {"matmul"})) continue;
    INFO("seed " << seed);
    const HostTensors alone = outputs_of(on_cpu(graph, {.threads = 1}));
    CHECK(same_bits(alone, outputs_of(on_cpu(graph, {.threads = 2}))));
    CHECK(same_bits(alone, outputs_of(on_cpu(graph, {.threads = 5}), 1)));
  }
}

TEST_CASE("a row of several short axes keeps its bits in any batch", "[cpu]") {
  for (int width = 64; width < 80; ++width) {
    INFO(width);
    Graph graph;
    const Tensor x = graph.input("x", {graph.symbol("n", 1), 3, 3, 80}, DType::float64);
    const Tensor rows = graph.slice(graph.slice(x, 2, {.stop = 2}), 3, {.stop = width});
    graph.output("y", graph.rmsnorm(rows, {}, {}, {.axes = {1, 2, 3}}).y, DType::float64);
    const auto alone = outputs_of(on_cpu(graph)).at("y").bytes;
    const auto in_batch = outputs_of(on_cpu(graph, {.dims = {{"n", 9}}})).at("y").bytes;
    CHECK(std::equal(alone.begin(), alone.end(), in_batch.begin()));
  }
}

TEST_CASE("conversions give exactly the reference's values", "[cpu]") {
  for_each_instruction_set([] {
    for (const DType narrow :
         {DType::float16, DType::bfloat16, DType::float8_e4m3fn, DType::float8_e5m2, DType::boolean}) {
      for (const bool down : {true, false}) {
        INFO(name_of(narrow) << (down ? " down" : " up"));
        const HostTensor x = every_value(narrow, down);
        Graph graph;
        graph.output("y", graph.input("x", {x.elements()}, x.dtype), down ? narrow : DType::float32);
        CHECK(compare("y", run_on("cpu", graph, x), run_on("reference", graph, x), {0, 0}).failure == no_mismatch);
      }
    }
  });
}

TEST_CASE("a small tensor beside a large one is updated once", "[cpu]") {
  for (const Layout layout : {Layout::contiguous, Layout::channels_last}) {
    Graph graph;
    const Tensor x = graph.input("x", {7, 8, 5, 5}, DType::float32, {.layout = layout});
    const Tensor step = graph.exp(graph.input("step", {8, 1, 1}, DType::float32));
    const Tensor total = graph.input("total", {8, 1, 1}, DType::float32);
    graph.output("y", graph.mul(x, step), DType::float32);
    graph.output("next", graph.add(total, step), DType::float32, {.updates = total});
    CHECK(mismatch(on_cpu(graph), 0, 3) == no_mismatch);
  }
}

TEST_CASE("running statistics of one sample are updated once", "[cpu]") {
  Graph graph;
  const Tensor x = graph.input("x", {1, 40, 49}, DType::float32);
  const Tensor running = graph.input("running", {40}, DType::float32);
  const Sums sums = graph.genstats(x);
  const Finalized found = graph.bn_finalize(sums.sum, sums.sq_sum, sums.count, {}, {}, {.running_variance = running});
  graph.output("y", graph.mul(x, found.eq_scale), DType::float32);
  graph.output("next", found.next_running_variance, DType::float32, {.updates = running});
  CHECK(mismatch(on_cpu(graph, {}), 0, 2) == no_mismatch);
  CHECK(mismatch(on_cpu(random_graph(5448))) == no_mismatch);
}

TEST_CASE("every dtype converts to every other", "[cpu]") {
  for (const std::string& from : dtype_names()) {
    for (const std::string& to : dtype_names()) {
      // Nothing is rounded to these by a declaration.
      const bool is_moved_only = is_integer(*find_dtype(to)) || to == "float8_e8m0fnu";
      if (is_moved_only && from != to && (is_float(*find_dtype(from)) || is_float(*find_dtype(to)))) continue;
      INFO(from << " to " << to);
      Graph graph;
      graph.output("y", graph.input("x", {3, 77}, *find_dtype(from)), *find_dtype(to));
      CHECK(mismatch(on_cpu(graph)) == no_mismatch);
    }
  }
}

TEST_CASE("functions are close over the whole range, infinities and NaN included", "[cpu]") {
  const HostTensor x = every_value(DType::bfloat16, false);
  for_each_instruction_set([&] {
    for (const auto function :
         {&Graph::exp, &Graph::sigmoid, &Graph::tanh, &Graph::erf, &Graph::rsqrt, &Graph::log, &Graph::softplus}) {
      Graph graph;
      graph.output("y", (graph.*function)(graph.input("x", {x.elements()}, x.dtype)), DType::float32);
      INFO(graph.to_json());
      const HostTensor got = run_on("cpu", graph, x);
      const HostTensor want = run_on("reference", graph, x);
      const auto is_off = [&](int index) {
        const bool is_same =
            got.at(index) == want.at(index) || (std::isnan(got.at(index)) && std::isnan(want.at(index)));
        return !is_same && !(std::fabs(got.at(index) - want.at(index)) <= 2e-6 * std::fabs(want.at(index)) + 1e-37);
      };
      CHECK(std::ranges::count_if(indices(0, static_cast<int>(x.elements())), is_off) == 0);
    }
  });
}
