#pragma once

#include <spdlog/fmt/fmt.h>

#include <normrun/error.hpp>

namespace normrun {

/// Throws for input that breaks a rule.
template <class... Args>
[[noreturn]] void refuse(const std::string& place, fmt::format_string<Args...> cause, Args&&... args) {
  throw Error(ErrorKind::bad_input, place, fmt::format(cause, std::forward<Args>(args)...));
}

/// Throws for a device or resource that failed.
template <class... Args>
[[noreturn]] void fail(const std::string& place, fmt::format_string<Args...> cause, Args&&... args) {
  throw Error(ErrorKind::resource, place, fmt::format(cause, std::forward<Args>(args)...));
}

/// Guards what normrun promises itself: a broken invariant must not become a wrong number.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) throw Error(ErrorKind::resource, "internal error", invariant);
}

}  // namespace normrun
