#include "backend/device.hpp"

#include <sys/resource.h>

#include <sys/mman.h>
#include <chrono>
#include <cstring>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {

void Device::require_memory(std::int64_t bytes) const {
  if (const std::int64_t free = free_bytes(); bytes > free) {
    refuse("device " + name(), "the run needs {} of memory, but {} is free", format_bytes(bytes), format_bytes(free));
  }
}

std::string Host::processor() const {
  std::ifstream lines("/proc/cpuinfo");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("model name") && line.find(": ") != std::string::npos) return line.substr(line.find(": ") + 2);
  }
  return "unknown";
}

std::int64_t Host::free_bytes() const {
  std::int64_t free = INT64_MAX;
  std::ifstream figures("/proc/meminfo");
  for (std::string word; figures >> word;) {
    if (word == "MemAvailable:" && figures >> free) free *= 1024;
  }
  if (std::int64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) free = std::min(free, limit);
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    free = std::min(free, static_cast<std::int64_t>(limit.rlim_cur));
  }
  return free;
}

Allocation Host::allocate(std::int64_t bytes) const {
  // Huge pages save most of the page faults and address translations of a large tensor.
  constexpr std::int64_t huge_page = 2 << 20;
  const std::align_val_t alignment{static_cast<std::size_t>(bytes >= 2 * huge_page ? huge_page : 256)};
  auto* memory = static_cast<std::byte*>(::operator new(bytes, alignment, std::nothrow));
  if (memory == nullptr) fail("device " + name(), "out of memory for {}", format_bytes(bytes));
  if (bytes >= 2 * huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return {memory, [alignment](std::byte* pointer) { ::operator delete(pointer, alignment); }};
}

void Host::upload(void* to, const void* from, std::int64_t bytes) const {
  if (bytes != 0) std::memcpy(to, from, bytes);
}

std::vector<double> Host::time(const std::function<void(void*)>& work, int repeats) const {
  work(nullptr);
  std::vector<double> samples(std::min(repeats, 9));
  for (double& sample : samples) {
    const auto start = std::chrono::steady_clock::now();
    work(nullptr);
    sample = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  return samples;
}

}  // namespace normrun
