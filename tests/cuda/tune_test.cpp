#include "tune/tune.hpp"

#include <normrun/log.hpp>
#include <set>

#include "support/catch.hpp"
#include "support/checks.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

Graph row_norm() {
  Graph graph;
  const Tensor x = graph.input("x", {graph.symbol("rows", 96), 512}, DType::float16);
  graph.output("y", graph.layernorm(x).y, DType::float16);
  return graph;
}

/// Its first kernel leaves as many partial sums to the second as its schedule has teams.
Graph row_norm_with_column_sums() {
  Graph graph;
  const Tensor x = graph.input("x", {graph.symbol("rows", 1024), 128}, DType::float32);
  const Tensor y = graph.rmsnorm(x).y;
  graph.output("y", y, DType::float32);
  graph.output("total", graph.reduce_sum(y, {{0}}), DType::float32);
  return graph;
}

SavedKernels choices_of(const Plan& plan) {
  return Internals::state_of(plan).prepared->executable->saved_kernels(false);
}

/// Whichever trial wins, later plans and their files must have its choices.
Job check_winner_is_kept(const Graph& graph, const CompileOverrides& device, const Folder& folder) {
  const Options options{.cache_dir = folder / "cache", .tune = true};
  const Tuning tuning = tune(graph, options, device, {.candidates = 3});
  REQUIRE(tuning.trials.size() >= 3);
  const SavedKernels& winner = tuning.trials.at(tuning.winner).choices;

  std::string messages;
  set_log_handler(LogLevel::info, [&](LogLevel /*level*/, std::string_view message) { messages += message; });
  Job job = job_on(device, graph, options);
  set_log_handler(LogLevel::warning, nullptr);
  CHECK(!mentions(messages, {"tuning"}));
  CHECK(choices_of(job.plan()).schedules == winner.schedules);
  CHECK(choices_of(job.plan()).cuts == winner.cuts);
  CHECK(Internals::state_of(job.plan()).compiled == 0);

  job.plan().save(folder / "tuned.plan");
  Source saved = open_source(folder / "tuned.plan", {.cache = false});
  saved.overrides.backend = device.backend;
  CHECK(choices_of(saved.compile()).schedules == winner.schedules);

  const Job untuned = job_on(device, graph, {.cache_dir = options.cache_dir});
  CHECK(choices_of(untuned.plan()).schedules == tuning.trials[0].choices.schedules);
  return job;
}

}  // namespace

TEST_CASE("a tuning's winner is kept in the cache and in plan files", "[api]") {
  for (const Graph& graph : {row_norm(), row_norm_with_column_sums()})
    check_winner_is_kept(graph, twin::idle_gpu(), Folder());
}

TEST_CASE("a tuned plan is kept, and agrees with the reference", "[gpu-api]") {
  for (const Graph& graph : {row_norm(), row_norm_with_column_sums()})
    CHECK(mismatch(check_winner_is_kept(graph, gpu(), Folder())) == no_mismatch);
}

TEST_CASE("the tune option tunes for a range of sizes on a GPU", "[gpu-api]") {
  require_gpu();
  const Options options{.device = "cuda", .dims = {{"rows", {1, 96}}}, .cache = false, .tune = true};
  CHECK(mismatch(job_on({}, row_norm(), options)) == no_mismatch);
}

TEST_CASE("tuning is on request, once for each size, and never in execute", "[api]") {
  const Folder folder;
  const auto launches_to_compile = [&](std::int64_t rows, bool tunes) {
    const std::int64_t before = twin::idle_launches();
    const Options options{.dims = {{"rows", rows}}, .cache_dir = folder.path(), .tune = tunes};
    Internals::compile(row_norm(), options, twin::idle_gpu());
    return twin::idle_launches() - before;
  };
  CHECK(launches_to_compile(8, false) == 0);
  CHECK(launches_to_compile(8, true) > 0);
  CHECK(launches_to_compile(8, true) == 0);
  CHECK(launches_to_compile(9, true) > 0);

  const Job job = job_on(twin::idle_gpu(), row_norm(), {.cache_dir = folder.path(), .tune = true});
  const std::int64_t before = twin::idle_launches();
  outputs_of(job);
  CHECK(twin::idle_launches() - before == 1);
}

TEST_CASE("each trial is another plan, and is reported", "[api]") {
  const int fastest_trial = GENERATE(range(1, 7));
  const auto timings = [&](int trial) { return trial == fastest_trial ? 1.0 : 2.0; };
  for (const Range& rows : {Range(1024), Range(1, 1024)}) {
    std::vector<int> reported;
    const auto progress = [&](int done, int known) {
      CHECK(done <= known);
      reported.push_back(done);
    };
    const Tuning tuning = tune(row_norm_with_column_sums(), {.dims = {{"rows", rows}}, .cache = false},
                               twin::idle_gpu(timings), {.candidates = 6, .progress = progress});
    CHECK(reported == indices(1, count_of(tuning.trials) + 1));
    std::set<std::vector<std::vector<std::string>>> distinct;
    for (const Trial& trial : tuning.trials) distinct.insert(trial.choices.schedules);
    CHECK(distinct.size() == tuning.trials.size());
  }
}

TEST_CASE("a device without choices has one trial", "[api]") {
  const Options options{.device = "cpu", .dims = {{"rows", 2}}, .cache = false, .tune = true};
  CHECK(tune(row_norm(), options, {}).trials.size() == 1);
  CHECK(mismatch(job_on({}, row_norm(), options)) == no_mismatch);
}
