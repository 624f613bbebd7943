#include "cache/records.hpp"

#include "base/hash.hpp"
#include "base/little_endian.hpp"

namespace normrun {
namespace {

constexpr int prefix_bytes = 8;

std::optional<std::string_view> take_piece(std::string_view& bytes) {
  if (bytes.size() < prefix_bytes) return std::nullopt;
  const std::uint64_t length = from_little_endian(bytes.substr(0, prefix_bytes));
  if (length > bytes.size() - prefix_bytes) return std::nullopt;
  const std::string_view piece = bytes.substr(prefix_bytes, length);
  bytes.remove_prefix(prefix_bytes + length);
  return piece;
}

}  // namespace

std::string seal(const Records& records) {
  std::string bytes;
  for (const auto& [name, content] : records) {
    for (const std::string* piece : {&name, &content})
      bytes.append(to_little_endian(piece->size(), prefix_bytes)).append(*piece);
  }
  return bytes + hash_of(bytes);
}

std::optional<Records> unseal(std::string_view bytes) {
  if (bytes.size() < hash_length) return std::nullopt;
  std::string_view body = bytes.substr(0, bytes.size() - hash_length);
  if (hash_of(body) != bytes.substr(body.size())) return std::nullopt;
  Records records;
  while (!body.empty()) {
    const auto name = take_piece(body);
    const auto content = take_piece(body);
    if (!name || !content) return std::nullopt;
    records.emplace(*name, *content);
  }
  return records;
}

}  // namespace normrun
