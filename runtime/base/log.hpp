#pragma once

#include <normrun/log.hpp>
#include <string>

namespace normrun {

void log(LogLevel level, const std::string& message);

}  // namespace normrun
