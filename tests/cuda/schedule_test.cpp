#include "cuda/schedule/schedule.hpp"

#include "support/catch.hpp"
#include "support/checks.hpp"
#include "support/random_graph.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

TEST_CASE("every candidate schedule parses back from its text", "[compiler]") {
  int count = 0;
  const auto check_all = [&](int /*kernel*/, const std::vector<std::string>& candidates) {
    for (std::size_t index = 0; index < candidates.size(); index += 7, ++count)
      CHECK(to_string(cuda::parse_schedule(candidates[index])) == candidates[index]);
    return candidates.front();
  };
  for (const unsigned seed : seeds(20))
    Internals::compile(random_graph(seed, true), {.arch = "sm_90"}, {.choose_schedule = check_all, .is_dry_run = true});
  CHECK(count > 100);
}

TEST_CASE("a schedule's words may stand in any order, and wrong ones are named", "[compiler]") {
  const cuda::Schedule wanted{{1, 256}, cuda::RingStaging{2, 3, false, true}, cuda::Cooperation::cluster(2), true, 2};
  CHECK(cuda::parse_schedule("ring persistent cluster=2 paced stages=3 blocks_per_sm=2 reduce_threads=256 steps=2") ==
        wanted);
  CHECK(mentions(refusal_of([] { cuda::parse_schedule("rink"); }), {"staging kind", "did you mean \"ring\""}));
  CHECK(mentions(refusal_of([] { cuda::parse_schedule("ring depth=2"); }), {"unknown field", "stages"}));
  CHECK(mentions(refusal_of([] { cuda::parse_schedule("ring steps=two"); }), {"steps needs a whole number"}));
}

TEST_CASE("a plan file keeps its schedules", "[compiler]") {
  const Folder folder;
  const Job job = job_on(twin::idle_gpu(), Graph::load(in_source("graphs/examples/add_rmsnorm.json")), {}, by_rank(5));
  job.plan().save(folder / "chosen.plan");
  Source source = open_source(folder / "chosen.plan", {});
  source.overrides.backend = twin::idle_gpu().backend;
  const std::vector<std::string>& chosen = summary_of(job.plan()).kernels.at(0).schedules;
  CHECK(summary_of(source.compile()).kernels.at(0).schedules == chosen);
  CHECK(summary_of(job_on(twin::idle_gpu(), source.graph).plan()).kernels.at(0).schedules != chosen);
}
