#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace normrun {

inline std::uint64_t from_little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) value = value << 8 | static_cast<unsigned char>(*byte);
  return value;
}

inline std::string to_little_endian(std::uint64_t value, int length) {
  std::string bytes;
  for (; length > 0; --length, value >>= 8) bytes += static_cast<char>(value & 0xff);
  return bytes;
}

}  // namespace normrun
