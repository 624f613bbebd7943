#include "cuda/schedule/schedule.hpp"

#include <regex>
#include <set>

#include "base/json.hpp"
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

TEST_CASE("no two candidates of a kernel have one text", "[compiler]") {
  const auto check_all = [&](int /*kernel*/, const std::vector<std::string>& candidates) {
    CHECK(std::set(candidates.begin(), candidates.end()).size() == candidates.size());
    CHECK(map_to_vector(candidates, [](const auto& text) { return to_string(cuda::parse_schedule(text)); }) ==
          candidates);
    return candidates.back();
  };
  for (const char* file :
       {"graphs/bench/row_layernorm_bf16_16384x4096.json", "graphs/bench/chan_bn_add_relu_128x512x28x28.json",
        "graphs/examples/groupnorm_backward.json"})
    Internals::compile(Graph::load(in_source(file)), {.arch = "sm_90"},
                       {.choose_schedule = check_all, .is_dry_run = true});
}

TEST_CASE("a schedule that does not suit its kernel is refused with one that does", "[compiler]") {
  const auto refusal = [](const std::string& text) {
    const auto choose = [&](int /*kernel*/, const std::vector<std::string>& /*candidates*/) { return text; };
    const Graph graph = Graph::load(in_source("graphs/examples/add_rmsnorm.json"));
    return refusal_of(
        [&] { Internals::compile(graph, {.arch = "sm_90"}, {.choose_schedule = choose, .is_dry_run = true}); });
  };
  for (const char* text : {"ring stages=99", "ring steps=0", "ring reduce_threads=-32"})
    CHECK(mentions(refusal(text), {text, "suit kernel 0, such as"}));
  for (const char* text : {"ring steps=", "ring steps=2x", "ring steps=99999999999"})
    CHECK(mentions(refusal(text), {"steps needs a whole number"}));
  CHECK(mentions(refusal(""), {"staging kind"}));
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

TEST_CASE("a norm that changes the layout moves both tensors in vectors", "[compiler]") {
  const auto schedules_of = [](int batch, const std::function<Tensor(Graph&, Tensor)>& norm) {
    Graph graph;
    graph.output("y", norm(graph, graph.input("x", {batch, 64, 56, 56}, DType::bfloat16)), DType::bfloat16,
                 {.layout = Layout::channels_last});
    const Plan plan = Internals::compile(graph, {.arch = "sm_90"}, {.is_dry_run = true});
    return map_to_vector(summary_of(plan).kernels, [](const auto& kernel) { return kernel.schedules.front(); });
  };
  for (const int groups : {1, 8})
    CHECK(mentions(schedules_of(64, [&](Graph& g, Tensor x) { return g.groupnorm(x, groups).y; }).back(),
                   {"transposes"}));
  const auto layernorm = [](Graph& g, Tensor x) { return g.layernorm(x, {}, {}, {.axes = {{1, 2, 3}}}).y; };
  CHECK(mentions(schedules_of(64, layernorm).back(), {"transposes"}));
  // A row's statistics keep their bits only under one schedule.
  CHECK(schedules_of(1, layernorm).front() == schedules_of(64, layernorm).front());
}

TEST_CASE("a region among equal ones is cut as it is alone", "[compiler]") {
  const Json one = Json::parse(Graph::load(in_source("tests/cuda/cut_in_two.json")).to_json());
  const auto summary_for = [&](int copies) {
    Json all = {{"version", 1}};
    for (int copy = 0; copy < copies; ++copy) {
      // The graph's tensors are named inN, outN and tN.
      const std::string renaming = "\"$1$2_" + std::to_string(copy) + "\"";
      const Json own = Json::parse(std::regex_replace(one.dump(), std::regex(R"re("(in|out|t)(\d+k?)")re"), renaming));
      for (const char* section : {"inputs", "outputs"}) all[section].update(own.at(section));
      for (const Json& node : own.at("nodes")) all["nodes"].push_back(node);
    }
    return summary_of(job_on(twin::idle_gpu(), Graph::parse(all.dump())).plan());
  };
  const PlanSummary alone = summary_for(1);
  const PlanSummary many = summary_for(16);
  REQUIRE(!alone.cuts.empty());
  CHECK(many.cuts.size() == 16 * alone.cuts.size());
  CHECK(many.kernels.size() == 16 * alone.kernels.size());
}

TEST_CASE("a kernel is named for its work, and its values for theirs", "[compiler]") {
  Graph graph;
  const Tensor x = graph.reshape(graph.input("x", {64, 512}, DType::float32), {8, 8, 512});
  const Tensor powers = graph.exp(graph.sub(x, graph.reduce_max(x, {{2}})));
  graph.output("y", graph.div(powers, graph.reduce_sum(powers, {{2}})), DType::float32);
  const PlanSummary::Kernel kernel = summary_of(job_on(twin::idle_gpu(), graph).plan()).kernels.at(0);
  CHECK(kernel.name == "normrun_reduce_max_exp_reduce_sum_rows");
  CHECK(mentions(kernel.sources.at(0), {"reduces to maximum", "reduces to sum"}));
}
