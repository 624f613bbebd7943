#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <mutex>

namespace normrun {
namespace {

using Handler = std::function<void(LogLevel, std::string_view)>;

class HandlerSink : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void set_handler(Handler handler) {
    const std::lock_guard lock(mutex_);
    handler_ = std::move(handler);
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const auto level = static_cast<LogLevel>(message.level - spdlog::level::debug);
    if (handler_) handler_(level, {message.payload.data(), message.payload.size()});
  }
  void flush_() override {}

  Handler handler_;
};

spdlog::level::level_enum to_spdlog(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

/// Kept out of spdlog's registry, which belongs to the application.
struct Log {
  std::shared_ptr<HandlerSink> sink = std::make_shared<HandlerSink>();
  spdlog::logger logger{"normrun", sink};
};

Log& the_log() {
  static Log instance;
  return instance;
}

}  // namespace

void set_log_handler(LogLevel least, Handler handler) {
  the_log().sink->set_handler(std::move(handler));
  the_log().logger.set_level(to_spdlog(least));
}

void log(LogLevel level, const std::string& message) { the_log().logger.log(to_spdlog(level), message); }

}  // namespace normrun
