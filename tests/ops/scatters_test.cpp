// Scatters whose indices repeat, at the sizes where a device changes its method.
#include "ops/support.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// Both scatters, and an update in place. A few indices lie outside the rows.
Graph repeated_scatters(std::int64_t rows, std::int64_t count, std::int64_t width) {
  return graph_of(fmt::format(R"(
      'symbols': {{'count': {1}}},
      'inputs': {{'x': {{'shape': [{0}, {2}], 'dtype': 'float32'}}, 'table': {{'shape': [{0}, {2}], 'dtype': 'float32'}},
                  'at': {{'shape': ['count'], 'dtype': 'int64', 'init': {{'uniform': [-2, {3}]}}}},
                  'values': {{'shape': ['count', {2}], 'dtype': 'bfloat16'}}}},
      'nodes': [{{'op': 'scatter', 'inputs': ['x', 'at', 'values'], 'outputs': ['replaced']}},
                {{'op': 'scatter_add', 'inputs': ['table', 'at', 'values'], 'outputs': ['next_table']}}],
      'outputs': {{'replaced': {{'dtype': 'float32'}}, 'next_table': {{'dtype': 'float32', 'updates': 'table'}}}})",
                              rows, count, width, rows + 1));
}

void check_repeats(const Where& where, std::int64_t rows, std::int64_t count, std::int64_t width) {
  INFO(where.device << ": " << count << " indices into " << rows << " rows of " << width);
  const Job job = where.job(repeated_scatters(rows, count, width), {{"count", {1, count + 2}}});
  const HostTensors got = outputs_of(job);
  CHECK(mismatch(job, got) == no_mismatch);
  CHECK(same_bits(got, outputs_of(job)));
}

void check_repeats_at_all_sizes(const Where& where) {
  for (const std::int64_t count : {1, 30, 31, 255, 2047, 2500, 70'000}) {
    for (const auto& [rows, width] : {std::pair(3, 8), {500, 1}, {20'000, 13}})
      check_repeats(where, rows, count, width);
  }
}

void check_known_values(const Where& where) {
  const HostTensors got = run_with(where.job(graph_of(R"(
      'inputs': {'x': {'shape': [3], 'dtype': 'int64', 'value': [10, 20, 30]}, 'at': {'shape': [5], 'dtype': 'int64'},
                 'values': {'shape': [5], 'dtype': 'int64', 'value': [1, 2, 9007199254740993, 4, 5]}},
      'nodes': [{'op': 'scatter', 'inputs': ['x', 'at', 'values'], 'outputs': ['replaced']},
                {'op': 'scatter_add', 'inputs': ['x', 'at', 'values'], 'outputs': ['added']}],
      'outputs': {'replaced': {'dtype': 'int64'}, 'added': {'dtype': 'int64'}})")),
                                   {{"at", int64_tensor({5}, {2, -1, 2, 3, 2})}});
  CHECK(integers_in(got.at("replaced")) == Extents{10, 20, 5});
  CHECK(integers_in(got.at("added")) == Extents{10, 20, 9007199254741029});
}

/// Pages of a cache with its heads first, as FlashInfer's layout HND has them.
Graph paged_write() {
  return graph_of(R"(
      'inputs': {'cache': {'shape': [64, 4, 2, 8], 'dtype': 'float16', 'strides': [128, 8, 32, 1]},
                 'slots': {'shape': [3], 'dtype': 'int32', 'init': {'sequence': [-1, 7]}},
                 'keys': {'shape': [3, 2, 8], 'dtype': 'float16'}},
      'nodes': [{'op': 'reshape', 'inputs': ['cache'], 'outputs': ['rows'], 'shape': [-1, 2, 8]},
                {'op': 'scatter', 'inputs': ['rows', 'slots', 'keys'], 'outputs': ['written']},
                {'op': 'reshape', 'inputs': ['written'], 'outputs': ['next'], 'shape': [64, 4, 2, 8]}],
      'outputs': {'next': {'dtype': 'float16', 'updates': 'cache'}})");
}

}  // namespace

TEST_CASE("repeated indices on the host", "[cpu]") {
  check_known_values({{}, "reference"});
  check_known_values({{}, "cpu"});
  check_repeats_at_all_sizes({{}, "cpu"});
  CHECK(mismatch(Where{{}, "cpu"}.job(paged_write())) == no_mismatch);
}

TEST_CASE("repeated indices on the twin", "[twin-mixed]") {
  const Where twin{twin::pretend_gpu()};
  check_known_values(twin);
  check_repeats(twin, 9000, 2500, 3);
  CHECK(mismatch(twin.job(paged_write())) == no_mismatch);
}

TEST_CASE("repeated indices on a GPU", "[gpu-indexing]") {
  check_known_values({gpu()});
  check_repeats_at_all_sizes({gpu()});
  CHECK(mismatch(Where{gpu()}.job(paged_write())) == no_mismatch);
}

TEST_CASE("the kernels that find repeats compile", "[nvrtc]") {
  require_nvrtc();
  const Plan plan = Plan::compile(repeated_scatters(500, 2500, 8), {.arch = "sm_80", .cache = false});
  CHECK(Internals::state_of(plan).compiled > 5);
}

TEST_CASE("a write to a paged cache touches only its slots", "[compiler]") {
  const PlanSummary summary = summary_of(Where{twin::idle_gpu()}.job(paged_write()).plan());
  REQUIRE(summary.kernels.size() == 1);
  CHECK(summary.kernels[0].bytes < 256);
}

TEST_CASE("the gradient of a lookup needs memory for its rows alone", "[compiler]") {
  Graph graph;
  const Tensor table = graph.input("table", {50'000, 64}, DType::float32);
  graph.output("y", graph.gather(table, graph.input("ids", {8192}, DType::int64)), DType::float32);
  const Job job = Where{twin::idle_gpu()}.job(graph.grad({"y"}, {"table"}, {.backward_only = true}));
  CHECK(summary_of(job.plan()).workspace_bytes < 2 * 8192 * 64 * 4);
}

TEST_CASE("`unique` changes a graph's hash only where it is set", "[graph]") {
  const auto hash_with = [](const char* attribute) {
    return graph_of(fmt::format(R"(
        'inputs': {{'x': {{'shape': [3], 'dtype': 'float32'}}, 'at': {{'shape': [2], 'dtype': 'int64'}}}},
        'nodes': [{{'op': 'scatter', 'inputs': ['x', 'at', 0], 'outputs': ['y']{}}}], 'outputs': {{'y': {{'dtype': 'float32'}}}})",
                                attribute))
        .hash();
  };
  CHECK(hash_with("") == "a6603a13e06ad03d487dca68272c45ad");  // That of release 0.1.
  CHECK(hash_with(", 'unique': false") == hash_with(""));
  CHECK(hash_with(", 'unique': true") != hash_with(""));
}
