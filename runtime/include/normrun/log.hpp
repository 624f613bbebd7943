#pragma once

#include <normrun/export.h>

#include <functional>
#include <string_view>

namespace normrun {

enum class LogLevel { debug, info, warning };

/// The library is silent until it is given a handler. The handler is called by one thread at a time.
NORMRUN_API void set_log_handler(LogLevel least, std::function<void(LogLevel, std::string_view)> handler);

}  // namespace normrun
