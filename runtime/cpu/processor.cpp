#include <omp.h>
#include <pthread.h>

#include <cstring>

#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "base/text.hpp"
#include "cpu/chain.hpp"
#include "cpu/cpu.hpp"

namespace normrun::cpu {

namespace {

/// A forked child has none of its parent's threads, and GNU OpenMP would wait for them forever. So the pool ends before
/// each fork, and both processes start a new one when they need it. The OpenMP that PyTorch 2.6 brings cannot end its
/// pool, so there the child runs on one thread.
int prepare_for_forks() noexcept {
  const auto openmp = SharedLibrary::containing("OpenMP", reinterpret_cast<void*>(omp_get_max_threads));
  static auto* const end_pool = openmp ? openmp->find<int(omp_pause_resource_t)>("omp_pause_resource_all") : nullptr;
  return end_pool != nullptr ? pthread_atfork([] { end_pool(omp_pause_soft); }, nullptr, nullptr)
                             : pthread_atfork(nullptr, nullptr, [] { omp_set_max_active_levels(0); });
}

/// Other libraries share the pool, so this does not wait for the first plan.
[[maybe_unused]] const int fork_handler = prepare_for_forks();

}  // namespace

Processor::Processor(int threads) : Host("cpu"), threads_(threads != 0 ? threads : omp_get_max_threads()) {
  static const char* const limit = std::getenv("NORMRUN_CPU");  // NOLINT(concurrency-mt-unsafe)
  static const bool is_known = limit == nullptr || limit_instruction_set(limit);
  if (!is_known) refuse("NORMRUN_CPU", "{}", unknown("instruction set", limit, {"avx512", "avx2", "sse4", "portable"}));
}

std::string Processor::description() const {
  return fmt::format("cpu ({}, {} thread{})", instruction_set(), threads_, threads_ == 1 ? "" : "s");
}

void Processor::copy(void* to, const void* from, std::int64_t bytes, void* /*stream*/) const {
  constexpr std::int64_t min_bytes_per_thread = 256 << 10;
  const auto parts = static_cast<int>(std::clamp<std::int64_t>(bytes / min_bytes_per_thread, 1, threads_));
#pragma omp parallel for num_threads(parts) if (parts > 1)
  for (int part = 0; part < parts; ++part) {
    const std::int64_t first = bytes * part / parts;
    upload(static_cast<std::byte*>(to) + first, static_cast<const std::byte*>(from) + first,
           bytes * (part + 1) / parts - first);
  }
}

}  // namespace normrun::cpu
