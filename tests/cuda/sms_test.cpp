// Plans on a part of a GPU: under a limit on SMs, and in a green context.
#include "harness/corpus.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

constexpr int few_sms = 16;

bool has_channel_norm(const Case& one) {
  const std::string text = read_file(one.folder / "graph.json", 1 << 26);
  return std::ranges::any_of(std::array{"batchnorm", "instancenorm", "groupnorm", "genstats", "\"dbn\"", "\"din\""},
                             [&](const char* op) { return mentions(text, {op}); });
}

void check_channel_cases(const CompileOverrides& overrides) {
  const char* chosen = std::getenv("NORMRUN_CORPUS");  // NOLINT(concurrency-mt-unsafe)
  std::vector<Case> cases = find_cases({chosen != nullptr ? chosen : in_source("graphs/corpus")});
  std::erase_if(cases, std::not_fn(has_channel_norm));
  // The twin takes a second to build each kernel, so it takes only the plain norms of our own cases.
  if (chosen == nullptr && overrides.backend->name() == "twin")
    std::erase_if(cases, [](const Case& one) { return !one.name.ends_with("norm"); });
  REQUIRE(!cases.empty());
  for (const Case& one : cases) {
    const CaseResult result = run_case(one.folder, {.options = {.sms = few_sms}, .overrides = overrides});
    INFO(one.name << ": " << result.message);
    CHECK(result.status == Status::passed);
  }
}

/// Its channels are long enough for a team of all the blocks that a small GPU holds.
Graph long_channels() {
  Graph graph;
  const Tensor x = graph.input("x", {16, 16, 32, 32}, DType::float16, {.layout = Layout::channels_last});
  graph.output("y", graph.batchnorm(x).y, DType::float16);
  return graph;
}

Job cooperative_job(const CompileOverrides& overrides) {
  Job job = job_on(overrides, long_channels(), {.sms = few_sms}, with_words({"grid", "depth", "!blocks_per_sm"}));
  CHECK(summary_of(job.plan()).kernels.at(0).blocks == few_sms);
  return job;
}

}  // namespace

TEST_CASE("the channel cases on 16 SMs of the twin", "[twin-sms]") { check_channel_cases(twin::pretend_h100()); }

TEST_CASE("a cooperative grid on 16 SMs of the twin, and shrunk to a green context", "[twin-sms]") {
  const Job job = cooperative_job(twin::pretend_h100());
  const HostTensors wanted = job.run_reference(1);
  for (void* stream : {static_cast<void*>(nullptr), twin::green_stream()}) {
    BoundExecutor bound(job.plan(), job.sizes());
    bound.load(job.inputs());
    bound.executor().execute(stream);
    for (const Comparison& comparison : compare_all(bound.outputs(), wanted, {}))
      CHECK(comparison.failure == no_mismatch);
  }
}

TEST_CASE("the channel cases on 16 SMs of a GPU", "[gpu-sms]") { check_channel_cases(gpu()); }
TEST_CASE("a cooperative grid on 16 SMs of a GPU", "[gpu-sms]") {
  CHECK(mismatch(cooperative_job(gpu())) == no_mismatch);
}

TEST_CASE("beside collectives, a cooperative grid leaves SMs free", "[compiler]") {
  const auto blocks_of = [](const Options& options) {
    Graph graph;
    const Tensor x = graph.input("x", {128, 128, 28, 28}, DType::bfloat16, {.layout = Layout::channels_last});
    graph.output("y", graph.batchnorm(x).y, DType::bfloat16);
    const Job job = job_on(twin::idle_gpu(), graph, options, with_words({"grid", "depth", "!blocks_per_sm"}));
    return summary_of(job.plan()).kernels.at(0).blocks;
  };
  CHECK(blocks_of({.beside_collectives = true}) + 16 <= blocks_of({}));
  CHECK(blocks_of({.sms = 132, .beside_collectives = true}) == blocks_of({}));
}
