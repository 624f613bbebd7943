#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace normrun::tool {

/// One line on standard error that counts up, if that is a terminal.
class Progress {
 public:
  Progress(std::string unit, std::int64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  /// Whether `show` would print now.
  bool is_due() const;
  /// `details` follow the count and the rate.
  void show(std::int64_t done, const std::string& details = "");
  /// Makes room for other output.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  std::string unit_;
  std::int64_t total_;
  bool is_terminal_;
  bool is_shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_ = start_;
};

}  // namespace normrun::tool
