// The generated kernels against the reference device. Each test runs on the host twin, and on a GPU if there is one.
// Those that are promises of every device run on the cpu too.
#include <random>

#include "base/error.hpp"
#include "harness/corpus.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "support/random_graph.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// Odd seeds take the planner's own choice; even ones some other candidate, which must be just as right.
void check_random_graphs(const std::function<CompileOverrides(unsigned)>& overrides, int count) {
  for (const unsigned seed : seeds(count)) {
    const Graph graph = random_graph(seed);
    INFO("seed " << seed << "\n" << graph.to_json());
    const Options options{.fuse = seed % 11 != 0, .reuse = seed % 7 != 0};
    const ScheduleChooser choose = by_rank(seed % 2 == 0 ? seed * 37 % 1000 : 0);
    CHECK(mismatch(job_on(overrides(seed), graph, options, choose), seed % 5 == 0 ? 1 : 0) == no_mismatch);
  }
}

Graph norm_graph(const std::string& op, const std::string& shape, const std::string& layout,
                 const std::string& attributes = "") {
  const bool backward = op.ends_with("backward");
  return graph_of(fmt::format(
      "'symbols': {{'n': 1}}, 'inputs': {{'x': {0}, 'dy': {0}}}, 'nodes': [{{'op': '{1}', 'inputs': {2}, 'outputs': "
      "['a', 'b', 'c']{3}}}],"
      "'outputs': {{'a': {{'dtype': 'float16'}}, 'b': {{'dtype': 'float32'}}, 'c': {{'dtype': 'float32'}}}}",
      fmt::format("{{'shape': ['n', {}], 'dtype': 'float16', 'layout': '{}'}}", shape, layout), op,
      backward ? "['dy', 'x']" : "['x']", attributes));
}

/// Where a row's end falls in a warp, a step and a vector differs with each width and schedule.
void check_odd_rows(const CompileOverrides& overrides, int count) {
  for (const unsigned seed : seeds(count)) {
    std::mt19937 random(seed);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    const int vectors = 4 << below(11);
    const int width = 8 * (vectors + below(vectors)) + 1 + below(7);
    const int rows = 1 + below(200'000 / width);
    const Graph graph =
        norm_graph(seed % 2 == 0 ? "layernorm" : "layernorm_backward", std::to_string(width), "contiguous");
    INFO("seed " << seed << ": " << rows << " rows of " << width);
    CHECK(mismatch(job_on(overrides, graph, {.dims = {{"n", rows}}}, by_rank(below(40))), seed % 5 == 0 ? 1 : 0) ==
          no_mismatch);
  }
}

/// Each kernel transposes if it can.
void check_two_layouts(const CompileOverrides& overrides, int count) {
  for (const unsigned seed : seeds(count)) {
    const Graph graph = random_graph_of_two_layouts(seed);
    INFO("seed " << seed << "\n" << graph.to_json());
    const auto choose = [&](int /*kernel*/, std::vector<std::string> candidates) {
      const auto is_plain = [](const std::string& text) { return !mentions(text, {"transposes"}); };
      if (!std::ranges::all_of(candidates, is_plain)) std::erase_if(candidates, is_plain);
      return candidates[seed * 37 % candidates.size()];
    };
    CHECK(mismatch(job_on(overrides, graph, {}, choose), seed % 5 == 0 ? 1 : 0) == no_mismatch);
  }
}

Graph two_merges_and_no_map() {
  Graph graph;
  const Tensor x = graph.input("x", {graph.symbol("n", 1), 64}, DType::float32);
  graph.output("spread", graph.reduce_max(graph.sub(x, graph.reduce_mean(x, {{0}})), {{0}}), DType::float32);
  return graph;
}

/// One kernel takes the moments of one tensor twice, by channel and by group.
Graph moments_of_channels_and_groups() {
  Graph graph;
  const Tensor x =
      graph.input("x", {graph.symbol("n", 1), 24, 4, 4}, DType::float16, {.layout = Layout::channels_last});
  graph.output("y", graph.groupnorm(x, 6).y, DType::float16);
  graph.output("by_channel", graph.instancenorm(x).inv_variance, DType::float32);
  return graph;
}

/// Rows of an odd width, with a parameter, outputs of two sizes, and sums that keep the first axis.
Graph scaled_rows_and_their_sums() {
  Graph graph;
  const Tensor x = graph.input("x", {graph.symbol("n", 1), 37, 301}, DType::float32);
  const Tensor y = graph.rmsnorm(x, graph.input("scale", {301}, DType::float16)).y;
  graph.output("y", y, DType::float32);
  graph.output("magnitude", graph.abs(y), DType::float16);
  graph.output("sums", graph.reduce_sum(y, {{1}}), DType::float32);
  return graph;
}

/// Only the input's rows start between vectors.
Graph odd_rows_into_even_ones() {
  Graph graph;
  const Tensor x = graph.input("x", {graph.symbol("n", 1), 1000}, DType::float16, {.strides = Extents{1003, 1}});
  graph.output("y", graph.layernorm(x).y, DType::float16);
  return graph;
}

/// Sums by channel, then by group, and a last one over the batch.
Graph sums_in_two_levels() {
  Graph graph;
  const Dim n = graph.symbol("n", 1);
  const Tensor x = graph.input("x", {n, 24, 12, 12}, DType::float16, {.layout = Layout::channels_last});
  const Tensor by_channel = graph.mul(graph.reduce_mean(x, {{2, 3}}), graph.input("scale", {24, 1, 1}, DType::float32));
  const Tensor by_group = graph.reduce_sum(graph.reshape(by_channel, {n, 4, 6}), {{2}});
  const Tensor y = graph.reshape(graph.sub(graph.reshape(x, {n, 4, -1}), by_group), {n, 24, 12, 12});
  graph.output("y", y, DType::float16, {.layout = Layout::channels_last});
  graph.output("total", graph.reduce_sum(y, {{0, 2, 3}}), DType::float32);
  return graph;
}

/// Joins two tensors, and reads and writes masks of bits.
Graph joined_and_masked_batchnorm() {
  Graph graph;
  const Dim n = graph.symbol("n", 1);
  const auto input = [&](const char* name, std::int64_t channels, DType dtype) {
    return graph.input(name, {n, channels, 32, 32}, dtype, {.layout = Layout::channels_last});
  };
  const Tensor both = graph.concat({input("x", 24, DType::float16), input("skip", 8, DType::float16)}, 1);
  const Tensor kept = graph.where(input("mask", 32, DType::bit), both, 0);
  graph.output("y", graph.batchnorm(kept).y, DType::float16);
  graph.output("signs", graph.gt(kept, 0), DType::bit);
  return graph;
}

/// A ring asks for the rows of later slabs, by their own indices.
Graph embedded_rows() {
  Graph graph;
  const Tensor ids = graph.input("ids", {graph.symbol("n", 1)}, DType::int32);
  graph.output("y", graph.layernorm(graph.gather(graph.input("words", {2, 512}, DType::float16), ids)).y,
               DType::float16);
  return graph;
}

/// With `transposes_outputs`, it also writes two tensors in its input's layout.
Graph batchnorm_of_two_layouts(DType dtype, bool transposes_outputs) {
  Graph graph;
  const std::vector<Dim> shape{graph.symbol("n", 1), 40, 18, 18};
  const Tensor x = graph.input("x", shape, dtype);
  const Tensor skip = graph.input("skip", shape, DType::float16, {.layout = Layout::channels_last});
  const Tensor y = graph.add(graph.batchnorm(graph.where(graph.input("mask", shape, DType::boolean), x, 0)).y, skip);
  graph.output("y", y, DType::float16, {.layout = Layout::channels_last});
  if (!transposes_outputs) return graph;
  graph.output("twice", graph.add(y, y), dtype, {.layout = Layout::contiguous});
  graph.output("signs", graph.gt(x, 0), DType::boolean, {.layout = Layout::contiguous});
  return graph;
}

Graph batchnorm_into_channels_last() {
  Graph graph;
  const Tensor x = graph.input("x", {graph.symbol("n", 1), 32, 32, 32}, DType::float32);
  graph.output("y", graph.batchnorm(x).y, DType::float16, {.layout = Layout::channels_last});
  return graph;
}

Graph change_of_layout(Layout from, Layout to) {
  Graph graph;
  const Tensor x = graph.input("x", {graph.symbol("n", 1), 24, 10, 10}, DType::float16, {.layout = from});
  graph.output("y", graph.mul(x, graph.input("scale", {24, 1, 1}, DType::float32)), DType::bfloat16, {.layout = to});
  return graph;
}

/// A batchnorm with two operands that are loaded ahead: a gate for each image and channel, and a mask for each pixel.
Graph gated_batchnorm() {
  Graph graph;
  const Dim n = graph.symbol("n", 1);
  const Tensor x = graph.input("x", {n, 40, 15, 15}, DType::float16, {.layout = Layout::channels_last});
  const Tensor gated = graph.mul(x, graph.input("gate", {n, 40, 1, 1}, DType::float16));
  graph.output("y", graph.batchnorm(graph.add(gated, graph.input("mask", {n, 1, 15, 15}, DType::float32))).y,
               DType::float16);
  return graph;
}

/// `skip` is contiguous along neither the rows nor the axis before them, so the rows run in its order.
Graph rows_in_another_order() {
  Graph graph;
  const std::vector<Dim> shape{graph.symbol("n", 1), 6, 5, 64};
  const Tensor skip = graph.input("skip", shape, DType::float16, {.strides = Extents{1920, 1, 384, 6}});
  const Tensor y = graph.layernorm(graph.add(graph.input("x", shape, DType::float32), skip)).y;
  graph.output("y", y, DType::float16);
  graph.output("sums", graph.reduce_sum(y, {{0, 1, 2}}), DType::float32);
  return graph;
}

struct Form {
  Graph graph;
  std::int64_t batch;
  /// Words of the schedule's text.
  std::vector<std::string> words;
};

std::vector<Form> row_forms() {
  const std::string plain = "contiguous";
  return {
      {norm_graph("layernorm", "1001", plain), 9, {"registers"}},
      {odd_rows_into_even_ones(), 150, {"ring", "persistent"}},
      {norm_graph("layernorm", "9000", plain), 3, {"registers", "cluster"}},
      {norm_graph("layernorm", "30001", plain), 4, {"grid"}},
      {norm_graph("layernorm_backward", "128", plain), 700, {"ring"}},
      {norm_graph("layernorm_backward", "4096", plain), 900, {"paced"}},
      {norm_graph("layernorm_backward", "4096", plain), 5, {"paced"}},
      {norm_graph("layernorm_backward", "2049", plain), 60, {"stages"}},
      {norm_graph("layernorm", "37", plain), 70, {"interleaved"}},
      {norm_graph("layernorm", "1001", plain), 150, {"interleaved", "persistent"}},
      {norm_graph("layernorm", "30001", plain), 5, {"interleaved", "cluster"}},
      {norm_graph("layernorm_backward", "67", plain), 2101, {"interleaved", "reduce_threads=4 "}},
      {norm_graph("layernorm_backward", "8191", plain), 43, {"interleaved", "cluster"}},
      {scaled_rows_and_their_sums(), 3, {"interleaved"}},
      {norm_graph("layernorm", "30001", plain), 5, {"queue", "depth", "cluster"}},
      {norm_graph("layernorm_backward", "8200", plain), 13, {"ring", "cluster"}},
      {embedded_rows(), 150, {"ring", "persistent"}},
      {rows_in_another_order(), 7, {"ring", "persistent"}},
  };
}

std::vector<Form> channel_forms() {
  const std::string last = "channels_last";
  const std::string plain = "contiguous";
  return {
      {norm_graph("batchnorm", "9, 16, 16", plain), 70, {"cluster", "depth"}},
      {norm_graph("batchnorm_backward", "3, 32, 32", plain), 60, {"grid", "depth"}},
      {norm_graph("batchnorm", "16, 7, 7", plain), 90, {"column_threads", "grid"}},
      {norm_graph("batchnorm", "35, 8, 8", last), 40, {"grid", "queue", "!depth"}},
      {norm_graph("batchnorm_backward", "72, 16, 16", last), 30, {"grid", "depth"}},
      {norm_graph("batchnorm", "16, 32, 32", last), 40, {"grid", "depth"}},
      {norm_graph("instancenorm", "72, 24, 24", last), 9, {"column_threads", "cluster", "persistent"}},
      {norm_graph("groupnorm_backward", "40, 20, 20", last, ", 'groups': 4"),
       5,
       {"column_threads", "cluster", "depth"}},
      {norm_graph("batchnorm", "32, 32, 32", last), 40, {"grid", "resident"}},
      {norm_graph("instancenorm", "72, 40, 40", last), 9, {"cluster", "resident", "persistent"}},
      {norm_graph("batchnorm", "5, 32, 32", plain), 30, {"resident", "persistent"}},
      {norm_graph("instancenorm", "16, 96, 96", last), 9, {"cluster=2 ", "stash", "persistent"}},
      {batchnorm_into_channels_last(), 12, {"transposes", "stash", "cluster=2 "}},
      {gated_batchnorm(), 31, {"queue", "depth", "cluster=2 "}},
      {gated_batchnorm(), 31, {"resident", "grid"}},
      {joined_and_masked_batchnorm(), 20, {"grid", "resident"}},
      {batchnorm_of_two_layouts(DType::float16, true), 9, {"transposes", "unroll=8", "cluster", "!depth"}},
      {batchnorm_of_two_layouts(DType::float32, false), 31, {"transposes", "queue", "depth", "grid"}},
      {batchnorm_into_channels_last(), 40, {"transposes", "resident"}},
      {change_of_layout(Layout::contiguous, Layout::channels_last), 7, {"transposes", "steps=4"}},
      {change_of_layout(Layout::channels_last, Layout::contiguous), 7, {"transposes", "steps=8"}},
      {sums_in_two_levels(), 5, {"column_threads", "depth", "cluster"}},
      {moments_of_channels_and_groups(), 3, {"column_threads"}},
      {two_merges_and_no_map(), 90, {"column_threads", "cluster=2 ", "depth", "!persistent", "!blocks_per_sm"}},
      {norm_graph("instancenorm", "64, 8, 8", last), 40, {"column_threads", "depth"}},
      {norm_graph("groupnorm_backward", "40, 12, 12", last, ", 'groups': 4"), 7, {"grid", "depth"}},
      {norm_graph("groupnorm_backward", "6, 16, 16", plain, ", 'groups': 2"), 5, {"!column_threads"}},
  };
}

/// One form in each `shifted_period` also runs on shifted pointers, which takes a second build.
void check_forms(const std::vector<Form>& forms, CompileOverrides overrides, int shifted_period) {
  overrides.cuts.emplace();
  for (int number = 0; const Form& form : forms) {
    INFO(form.graph.to_json() << form.words.front());
    const Job job = job_on(overrides, form.graph, {.dims = {{"n", form.batch}}}, with_words(form.words));
    const HostTensors outputs = outputs_of(job);
    CHECK(mismatch(job, outputs) == no_mismatch);
    if (number++ % shifted_period == 0) CHECK(same_bits(outputs, outputs_of(job, 1)));
  }
}

/// A team of up to a few dozen blocks merges in one round, and a larger one in two.
void check_large_teams(const CompileOverrides& overrides) {
  for (const auto& [channels, batch] : {std::pair(96, 3), std::pair(96, 12), std::pair(24, 30)}) {
    const Graph graph = norm_graph("batchnorm", fmt::format("{}, 16, 16", channels), "channels_last");
    const ScheduleChooser choose = with_words({"grid", fmt::format("column_threads={} ", channels / 8)});
    CHECK(mismatch(job_on(overrides, graph, {.dims = {{"n", batch}}}, choose)) == no_mismatch);
  }
}

/// From slabs that need no stash, over those that fill a part of it, to those that overflow it.
void check_stash(const CompileOverrides& overrides, std::initializer_list<std::int64_t> all_steps) {
  const Graph graph = norm_graph("batchnorm", "16, 15, 17", "channels_last");
  const ScheduleChooser choose = with_words({"stash", "cluster=2 ", "reduce_threads=128", "!blocks_per_sm"});
  for (const std::int64_t steps : all_steps)
    CHECK(mismatch(job_on(overrides, graph, {.dims = {{"n", steps}}}, choose)) == no_mismatch);
}

void check_rows_keep_their_bits(const CompileOverrides& overrides, std::initializer_list<std::int64_t> batches,
                                const std::string& device = "auto") {
  for (const int width : {1001, 4096}) {
    const Graph graph = norm_graph("layernorm", std::to_string(width), "contiguous");
    const Job single = job_on(overrides, graph, {.device = device});
    const HostTensor row =
        single.inputs().get(Internals::state_of(single.plan()).binding(single.plan().slot("x")), {1, width});
    const std::string_view::size_type row_bytes = row.bytes.size();
    const HostTensors alone = outputs_of(single);
    for (const std::int64_t rows : batches) {
      const Job job = job_on(overrides, graph, {.device = device, .dims = {{"n", rows}}});
      HostTensor x(DType::float16, {rows, width});
      for (std::int64_t index = 0; index < x.elements(); ++index) x.set(index, row.at(index % width));
      BoundExecutor bound(job.plan(), job.sizes());
      bound.upload(job.plan().slot("x"), x);
      bound.executor().execute();
      const HostTensor y = bound.download(job.plan().slot("a"));
      const auto differs = [&](int index) {
        return y.view().substr(index * row_bytes, row_bytes) != alone.at("a").view();
      };
      CHECK(std::ranges::count_if(indices(0, static_cast<int>(rows)), differs) == 0);
    }
  }
}

void check_ranges(const CompileOverrides& overrides, std::int64_t most, const std::string& device = "auto") {
  for (const Graph& graph :
       {norm_graph("layernorm_backward", "96", "contiguous"), norm_graph("batchnorm", "16, 3, 3", "channels_last")}) {
    const Plan plan = Internals::compile(graph, {.device = device, .dims = {{"n", {1, most}}}}, overrides);
    for (const PlanSummary::Kernel& kernel : summary_of(plan).kernels) CHECK(kernel.schedules.size() <= 4);
    for (const std::int64_t rows : {std::int64_t{1}, std::int64_t{2}, most / 17, most / 2 + 1, most}) {
      const Job exact = job_on({}, graph, {.device = "reference", .dims = {{"n", rows}}});
      for (const Comparison& comparison :
           compare_all(run_steps(plan, exact.sizes(), exact.inputs(), 1), exact.run(1), {})) {
        INFO(rows << " rows, " << comparison.name << ": " << comparison.failure);
        CHECK(comparison.failure.empty());
      }
    }
  }
}

void check_corpus(const CompileOverrides& overrides) {
  const char* chosen = std::getenv("NORMRUN_CORPUS");  // NOLINT(concurrency-mt-unsafe)
  const std::vector<Case> cases = find_cases({chosen != nullptr ? chosen : in_source("graphs/corpus")});
  REQUIRE(!cases.empty());
  for (const Case& one : cases) {
    // The twin takes a second to build each kernel, and the cases from PyTorch repeat what its random graphs cover.
    if (overrides.backend->name() == "twin" && one.name.starts_with("pytorch/")) continue;
    const CaseResult result = run_case(one.folder, {.overrides = overrides});
    INFO(one.name << ": " << result.message);
    CHECK(result.status == Status::passed);
  }
}

}  // namespace

TEST_CASE("random graphs on the twin", "[twin-random]") {
  check_random_graphs([](unsigned seed) { return twin::pretend_gpu(seed % 3 == 0 ? 80 : 90); }, 24);
}
TEST_CASE("odd rows on the twin", "[twin-random]") { check_odd_rows(twin::pretend_gpu(), 6); }
TEST_CASE("two layouts on the twin", "[twin-random]") { check_two_layouts(twin::pretend_gpu(), 4); }
TEST_CASE("row forms on the twin", "[twin-forms]") { check_forms(row_forms(), twin::pretend_gpu(), 2); }
TEST_CASE("channel forms on the twin", "[twin-forms]") { check_forms(channel_forms(), twin::pretend_gpu(), 2); }
TEST_CASE("large teams on the twin", "[twin-sizes]") { check_large_teams(twin::pretend_h100()); }
TEST_CASE("rows keep their bits on the twin", "[twin-sizes]") {
  check_rows_keep_their_bits(twin::pretend_gpu(), {2, 37});
}

TEST_CASE("one plan serves a range on the twin", "[twin-sizes]") { check_ranges(twin::pretend_gpu(), 300); }
TEST_CASE("the corpus on the twin", "[twin-corpus]") { check_corpus(twin::pretend_gpu()); }

TEST_CASE("rows keep their bits on the cpu", "[cpu]") { check_rows_keep_their_bits({}, {255, 256, 257, 4096}, "cpu"); }

TEST_CASE("one plan serves a range on the cpu", "[cpu]") { check_ranges({}, 8192, "cpu"); }

TEST_CASE("random graphs on a GPU", "[gpu-random]") {
  check_random_graphs([](unsigned /*seed*/) { return gpu(); }, 100);
}
TEST_CASE("odd rows on a GPU", "[gpu-random]") { check_odd_rows(gpu(), 100); }
TEST_CASE("two layouts on a GPU", "[gpu-random]") { check_two_layouts(gpu(), 100); }
TEST_CASE("row forms on a GPU", "[gpu-forms]") { check_forms(row_forms(), gpu(), 1); }
TEST_CASE("channel forms on a GPU", "[gpu-forms]") { check_forms(channel_forms(), gpu(), 1); }
TEST_CASE("large teams on a GPU", "[gpu-forms]") { check_large_teams(gpu()); }
TEST_CASE("rows keep their bits on a GPU", "[gpu-sizes]") { check_rows_keep_their_bits(gpu(), {255, 256, 257, 4096}); }

TEST_CASE("one plan serves a range on a GPU", "[gpu-sizes]") { check_ranges(gpu(), 8192); }
TEST_CASE("the corpus on a GPU", "[gpu-corpus]") { check_corpus(gpu()); }

TEST_CASE("the stash on the twin", "[twin-forms]") { check_stash(twin::pretend_gpu(), {3, 14, 17, 21, 25, 30, 41}); }
TEST_CASE("the stash on a GPU", "[gpu-forms]") { check_stash(gpu(), {3, 50, 57, 70, 88, 95, 131}); }
