// Random graphs that mix the families of ops: fused and unfused, on each device, against the reference.
#include "cpu/support.hpp"
#include "harness/against_reference.hpp"
#include "support/random_graph.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// How a plan's results differ from the reference's, beyond what a declared rounding explains; empty if they do not.
std::string differences_of(const Job& job, int misalignment) {
  std::string failures;
  for (const Comparison& comparison : compare_with_reference(job, outputs_of(job, misalignment), 1, {})) {
    if (!comparison.failure.empty()) failures += comparison.name + ": " + comparison.failure + "\n";
  }
  for (const PlanSummary::Kernel& kernel : summary_of(job.plan()).kernels) {
    if (!failures.empty()) failures += kernel.name + ": " + kernel.schedules.front() + "\n";
  }
  return failures;
}

/// An unfused plan has many kernels to compile, so only one seed in each `unfused_period` gets one too.
/// Half of the seeds take other schedules than the planner would.
void check_mixed_graph(unsigned seed, const CompileOverrides& overrides, Options options, unsigned unfused_period) {
  const Graph graph = random_mixed_graph(seed);
  options.dims["batch"] = std::array{1, 3, 9, 37, 5}[seed % 5];
  INFO("seed " << seed << ", batch " << options.dims["batch"].most << "\n" << graph.to_json());
  for (const bool fuse : {true, false}) {
    if (!fuse && seed % unfused_period != 0) continue;
    INFO((fuse ? "fused" : "unfused"));
    options.fuse = fuse;
    const ScheduleChooser choose = by_rank(seed % 2 == 0 ? seed * 37 % 1000 : 0);
    std::string differences;
    CHECK_NOTHROW(differences = differences_of(job_on(overrides, graph, options, choose), seed % 7 == 0 ? 1 : 0));
    CHECK(differences == no_mismatch);
  }
}

/// Some plans serve a range of rows, and run at the graph's default of 3.
void check_product_graph(unsigned seed, int rows, const CompileOverrides& overrides,
                         const std::string& device = "auto") {
  const Graph graph = random_product_graph(seed);
  INFO("seed " << seed << ", " << rows << " rows\n" << graph.to_json());
  const Options options{.device = device, .dims = {{"rows", seed % 4 == 0 ? Range{1, rows} : Range{rows}}}};
  CHECK(differences_of(job_on(overrides, graph, options), seed % 7 == 0 ? 1 : 0) == no_mismatch);
}

int few_rows(unsigned seed) { return std::array{1, 2, 8, 5, 1, 16, 3, 11, 32, 1, 19}[seed % 11]; }

}  // namespace

TEST_CASE("mixed graphs on the cpu", "[cpu-mixed]") {
  int turn = 0;
  // Each instruction set takes a part of the seeds. The widest takes all, since most machines use it.
  for_each_instruction_set([&] {
    for (const unsigned seed : seeds(600)) {
      if (seed % 16 == static_cast<unsigned>(turn)) check_mixed_graph(seed, {}, {.device = "cpu", .cache = false}, 1);
    }
    ++turn;
  });
  for (const unsigned seed : seeds(600)) check_mixed_graph(seed, {}, {.device = "cpu", .cache = false}, 1);
}

TEST_CASE("mixed graphs on the twin", "[twin-mixed]") {
  for (const unsigned seed : seeds(20)) check_mixed_graph(seed, twin::pretend_gpu(seed % 3 == 0 ? 80 : 90), {}, 19);
}

TEST_CASE("mixed graphs on a GPU", "[gpu-random]") {
  for (const unsigned seed : seeds(100)) check_mixed_graph(seed, gpu(), {}, 19);
}

TEST_CASE("products of few rows on the cpu", "[cpu-mixed]") {
  for (const unsigned seed : seeds(60)) check_product_graph(seed, few_rows(seed), {}, "cpu");
}

TEST_CASE("products of few rows on the twin", "[twin-mixed]") {
  for (const unsigned seed : seeds(14))
    check_product_graph(seed, few_rows(seed), twin::pretend_gpu(seed % 3 == 0 ? 80 : 90));
}

TEST_CASE("products of few rows on a GPU", "[gpu-random]") {
  for (const unsigned seed : seeds(100)) check_product_graph(seed, few_rows(seed), gpu());
}

TEST_CASE("products of many rows on the twin", "[twin-mixed]") {
  for (const unsigned seed : seeds(8))
    check_product_graph(seed, std::array{200, 256, 421}[seed % 3], twin::pretend_gpu());
}

TEST_CASE("products of many rows on a GPU", "[gpu-random]") {
  for (const unsigned seed : seeds(100)) check_product_graph(seed, std::array{200, 1536, 2901}[seed % 3], gpu());
}
