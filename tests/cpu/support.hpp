#pragma once

#include "cpu/loops.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"

namespace testing {

/// Runs the test under each instruction set that this machine has, and leaves the best one in use.
inline void for_each_instruction_set(const std::function<void()>& test) {
  std::string last;
  for (const char* name : {"portable", "sse4", "avx2", "avx512"}) {
    REQUIRE(normrun::cpu::limit_instruction_set(name));
    if (std::exchange(last, normrun::cpu::instruction_set()) == normrun::cpu::instruction_set()) continue;
    INFO(last);
    test();
  }
}

inline normrun::Job on_cpu(const normrun::Graph& graph, normrun::Options options = {}) {
  options.device = "cpu";
  // A cached plan would keep the microkernels of the instruction set before.
  options.cache = false;
  return job_on({}, graph, options);
}

}  // namespace testing
