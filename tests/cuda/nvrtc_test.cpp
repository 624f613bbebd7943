#include <normrun/log.hpp>

#include "api/plan_file.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// As a sweep does: without the builds for misaligned pointers, which would double the time.
Plan compile_wide(const Path& file, const Options& options) {
  Source source = open_source(file, options);
  source.overrides.swept_kernel = 0;
  return source.compile();
}

}  // namespace

TEST_CASE("the examples compile for each architecture", "[nvrtc]") {
  require_nvrtc();
  for (const Path& file : graphs_in("graphs/examples")) {
    for (const char* arch : {"sm_80", "sm_90", "sm_100"}) {
      INFO(file << " for " << arch);
      const Plan plan =
          file.stem() == "batchnorm_add_relu" ? Plan::load(file, {.arch = arch}) : compile_wide(file, {.arch = arch});
      const cuda::Images& images = Internals::state_of(plan).prepared->images;
      CHECK(!images.empty());
      CHECK(std::ranges::all_of(images, [](const auto& image) { return image.second.starts_with("\177ELF"); }));
    }
  }
}

TEST_CASE("no kernel of the benchmark suite spills", "[nvrtc]") {
  require_nvrtc();
  std::vector<std::string> reports;
  set_log_handler(LogLevel::debug, [&](LogLevel /*level*/, std::string_view message) {
    if (message.starts_with("compiled a wide build")) reports.emplace_back(message);
  });
  for (const Path& file : graphs_in("graphs/bench")) {
    reports.clear();
    compile_wide(file, {.arch = "sm_90", .cache = false});
    CHECK(reports.empty() == (file.stem() == "gemm_relu_4096x4096x4096"));
    for (const std::string& report : reports) {
      INFO(file << ": " << report);
      CHECK(mentions(report, {" 0 bytes stack frame", " 0 bytes spill stores"}));
    }
  }
  set_log_handler(LogLevel::warning, nullptr);
}
