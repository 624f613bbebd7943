#include "progress.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace normrun::tool {

Progress::Progress(std::string unit, std::int64_t total)
    : unit_(std::move(unit)), total_(total), is_terminal_(isatty(STDERR_FILENO) != 0) {}

bool Progress::is_due() const { return is_terminal_ && Clock::now() - last_ >= std::chrono::milliseconds(100); }

void Progress::show(std::int64_t done, const std::string& details) {
  if (!is_due()) return;
  last_ = Clock::now();
  const double rate = static_cast<double>(done) / std::chrono::duration<double>(last_ - start_).count();
  const auto left = static_cast<std::int64_t>(std::min(static_cast<double>(total_ - done) / rate, 1e9));
  // The escapes keep a long line from wrapping, which would leave its start behind.
  fmt::print(stderr, "\r\033[?7l{0} {1} of {2}  {3:.{4}f} {0}s/s  {5}:{6:02}:{7:02} left{8}\033[K\033[?7h", unit_, done,
             total_, rate, rate < 100 ? 2 : 0, left / 3600, left / 60 % 60, left % 60, details);
  is_shown_ = true;
}

void Progress::clear() {
  if (std::exchange(is_shown_, false)) static_cast<void>(std::fputs("\r\033[K", stderr));
}

}  // namespace normrun::tool
