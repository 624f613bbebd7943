#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include "support/checks.hpp"

// Plans and fibers that live to the end of the process are not leaks.
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {  // NOLINT
  return "detect_leaks=0:protect_shadow_gap=0:detect_stack_use_after_return=0";
}

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape)
  const testing::Folder cache;
  setenv("NORMRUN_CACHE_DIR", cache.path().c_str(), 0);  // NOLINT(concurrency-mt-unsafe)
  return Catch::Session().run(count, words) == 0 ? 0 : 1;
}
