#include "log.hpp"

#include <memory>
#include <mutex>
#include <normrun/log.hpp>
#include <string>
#include <utility>
#include <vector>

namespace normrun::python {
namespace {

/// The handler runs under the log's lock, on any thread and perhaps while the interpreter exits. Waiting for the GIL
/// there could deadlock, so it touches nothing of Python's.
class LogQueue {
 public:
  using Messages = std::vector<std::pair<LogLevel, std::string>>;

  void add(LogLevel level, std::string_view text) {
    const std::lock_guard lock(mutex_);
    messages_.emplace_back(level, text);
  }
  Messages take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(messages_, {});
  }

 private:
  std::mutex mutex_;
  Messages messages_;
};

}  // namespace

void bind_log(nanobind::module_& module) {
  const auto queue = std::make_shared<LogQueue>();
  set_log_handler(LogLevel::debug, [queue](LogLevel level, std::string_view text) { queue->add(level, text); });
  module.def("take_log", [queue] {
    nanobind::list messages;
    for (const auto& [level, text] : queue->take()) {
      const char* const name = level == LogLevel::warning ? "warning" : level == LogLevel::info ? "info" : "debug";
      messages.append(nanobind::make_tuple(name, nanobind::bytes(text.data(), text.size())));
    }
    return messages;
  });
}

}  // namespace normrun::python
