#pragma once

#include <normrun/export.h>

#include <stdexcept>
#include <string>

namespace normrun {

enum class ErrorKind {
  bad_input,  ///< A graph, file, option or binding breaks a rule.
  resource,   ///< The device, a library, memory or the disk failed.
};

/// The one exception type of the library. `what()` reads "place: cause".
class NORMRUN_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& place, const std::string& cause)
      : std::runtime_error(place.empty() ? cause : place + ": " + cause), kind_(kind), place_length_(place.size()) {}

  ErrorKind kind() const noexcept { return kind_; }
  /// The file, node, tensor or device at fault.
  std::string place() const { return {what(), place_length_}; }

 private:
  ErrorKind kind_;
  std::size_t place_length_;
};

}  // namespace normrun
