#include "base/parallel.hpp"

#include <omp.h>

#include <atomic>
#include <exception>
#include <thread>

#include "base/algorithms.hpp"

namespace normrun {
namespace {

std::atomic<std::int64_t>& thread_limit() {
  static std::atomic<std::int64_t> limit = omp_get_num_procs();
  return limit;
}

}  // namespace

void limit_threads(int most) { thread_limit() = most; }

void parallel_for(std::int64_t count, std::int64_t grain, const std::function<void(std::int64_t, std::int64_t)>& work) {
  std::atomic<std::int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto take_pieces = [&] {
    try {
      for (std::int64_t first = 0; (first = next.fetch_add(grain)) < count && !failed.test();) {
        work(first, std::min(first + grain, count));
      }
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  {
    const std::int64_t processors = thread_limit();
    std::vector<std::jthread> helpers;
    while (count_of(helpers) + 1 < std::min(processors, divide_up(count, grain))) helpers.emplace_back(take_pieces);
    take_pieces();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace normrun
