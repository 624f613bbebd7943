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
  // The twin takes a second to build each kernel, so it leaves the 16-bit forms of our own cases to a GPU.
  if (chosen == nullptr && overrides.backend->name() == "twin")
    std::erase_if(cases, [](const Case& one) { return !one.name.starts_with("pytorch/") || one.name.ends_with("16"); });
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
  const Tensor x = graph.input("x", {40, 16, 32, 32}, DType::float16, {.layout = Layout::channels_last});
  graph.output("y", graph.batchnorm(x).y, DType::float16);
  return graph;
}

void check_cooperative_grid(const CompileOverrides& overrides) {
  const Job job = job_on(overrides, long_channels(), {.sms = few_sms}, with_words({"grid", "depth", "!blocks_per_sm"}));
  CHECK(summary_of(job.plan()).kernels.at(0).blocks == few_sms);
  CHECK(mismatch(job) == no_mismatch);
}

}  // namespace

TEST_CASE("the channel cases on 16 SMs of the twin", "[twin-sms]") { check_channel_cases(twin::pretend_h100()); }
TEST_CASE("a cooperative grid on 16 SMs of the twin", "[twin-sms]") { check_cooperative_grid(twin::pretend_h100()); }

TEST_CASE("a cooperative grid that shrinks to a green context is still right", "[twin-sms]") {
  const Job job =
      job_on(twin::pretend_h100(), long_channels(), {.sms = few_sms}, with_words({"grid", "depth", "!blocks_per_sm"}));
  Session session(job.plan(), job.sizes());
  session.load(job.inputs());
  session.executor().execute(twin::green_stream());
  for (const Comparison& comparison : compare_all(session.outputs(), job.run_reference(1), {}))
    CHECK(comparison.failure == no_mismatch);
  session.executor().execute();
  CHECK(same_bits(session.outputs(), outputs_of(job)));
}

TEST_CASE("the channel cases on 16 SMs of a GPU", "[gpu-sms]") { check_channel_cases(gpu()); }
TEST_CASE("a cooperative grid on 16 SMs of a GPU", "[gpu-sms]") { check_cooperative_grid(gpu()); }
