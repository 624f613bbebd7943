#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace normrun {

/// Named pieces of bytes: what cache entries and plan files are made of.
using Records = std::map<std::string, std::string>;

/// Each name and each piece after its length in 8 bytes, lowest first; then the hash of it all in hexadecimal.
std::string seal(const Records& records);

/// Nothing if the bytes are cut short or changed.
std::optional<Records> unseal(std::string_view bytes);

}  // namespace normrun
