#include "progress.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace normrun::tool {

Progress::Progress(std::string unit, std::int64_t total)
    : unit_(std::move(unit)), total_(total), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show(std::int64_t done) {
  if (!is_terminal_ || Clock::now() - last_ < std::chrono::milliseconds(100)) return;
  last_ = Clock::now();
  const double seconds = std::chrono::duration<double>(last_ - start_).count();
  fmt::print(stderr, "\r{} {} of {}, about {:.0f} s left\033[K", unit_, done, total_,
             seconds * static_cast<double>(total_ - done) / static_cast<double>(done));
  is_shown_ = true;
}

void Progress::clear() {
  if (std::exchange(is_shown_, false)) static_cast<void>(std::fputs("\r\033[K", stderr));
}

}  // namespace normrun::tool
