#pragma once

#include <string>
#include <string_view>

namespace normrun {

constexpr std::size_t hash_length = 32;

/// XXH3-128 in hexadecimal.
std::string hash_of(std::string_view bytes);

}  // namespace normrun
