#include <normrun/log.hpp>

#include "api/plan_file.hpp"
#include "cuda/driver/toolchain.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"

using namespace normrun;
using namespace testing;

TEST_CASE("the examples compile for the architectures in turn", "[nvrtc]") {
  require_nvrtc();
  std::vector<Path> files = graphs_in("graphs/examples");
  append_all(files, graphs_in("graphs/examples/blocks"));
  for (std::size_t index = 0; index < files.size(); ++index) {
    // sm_90 has the benchmark suite. These two hold the code that differs most between architectures.
    const Path& file = files[index];
    const bool differs = file.stem() == "batchnorm_add_relu" || file.stem() == "add_rmsnorm_nvfp4";
    for (const char* arch :
         differs ? std::vector{"sm_80", "sm_90", "sm_100"} : std::vector{index % 2 == 0 ? "sm_80" : "sm_100"}) {
      INFO(file << " for " << arch);
      const Plan plan = Plan::load(file, {.arch = arch, .cache = false});
      CHECK(Internals::state_of(plan).compiled > 0);
      if (file.stem() != "batchnorm_add_relu") continue;
      const Records images = Internals::state_of(plan).prepared->executable->saved_kernels(true).images;
      CHECK(count_of(images) == 2 * Internals::state_of(plan).compiled);
      CHECK(std::ranges::all_of(images, [](const auto& image) { return image.second.starts_with("\177ELF"); }));
    }
  }
}

TEST_CASE("no kernel of the benchmark suite spills", "[nvrtc]") {
  require_nvrtc();
  std::vector<std::string> reports;
  set_log_handler(LogLevel::debug, [&](LogLevel /*level*/, std::string_view message) {
    if (message.starts_with("compiled an aligned build")) reports.emplace_back(message);
  });
  for (const Path& file : graphs_in("graphs/bench")) {
    reports.clear();
    Plan::load(file, {.arch = "sm_90", .cache = false});
    CHECK(reports.empty() == (file.stem() == "gemm_relu_4096x4096x4096"));
    for (const std::string& report : reports) {
      INFO(file << ": " << report);
      CHECK(mentions(report, {" 0 bytes stack frame", " 0 bytes spill stores"}));
    }
  }
  set_log_handler(LogLevel::warning, nullptr);
}

TEST_CASE("the source that is shown has the graph's names, and compiles whatever they are", "[nvrtc]") {
  require_nvrtc();
  Graph graph;
  const Tensor x = graph.input("Hidden States", {4, 64}, DType::float32);
  const Tensor y =
      graph.layernorm(x, graph.input("float", {64}, DType::float32), graph.input("*/ #\n7", {64}, DType::float32)).y;
  graph.output("tile", y, DType::float32);
  const Plan plan = Internals::compile(graph, {.arch = "sm_90"}, {.is_dry_run = true});
  const std::string& source = summary_of(plan).kernels.at(0).sources.at(0);
  CHECK(mentions(source, {"hidden_states_in[at]", "// Pass 2 of 2: writes tile."}));
  CHECK(cuda::nvrtc().compile(source, cuda::typical_target("sm_90"), cuda::Alignment::vector).starts_with("\177ELF"));
}
