#include "base/text.hpp"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace normrun {
namespace {

constexpr std::size_t longest_quote = 200;
constexpr std::size_t longest_list = 64;

std::size_t edit_distance(std::string_view left, std::string_view right) {
  std::vector<std::size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : left) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t replaced = diagonal + (letter == right[column - 1] ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U; }

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  const auto byte_at = [&](std::size_t index) { return static_cast<unsigned char>(text[index]); };
  for (std::size_t index = 0; index < text.size(); ++index) {
    // U+0080 to U+009F are controls too. In UTF-8 they follow the byte c2.
    const bool is_c1 = byte_at(index) == 0xc2 && index + 1 < text.size() && (byte_at(index + 1) & 0xe0U) == 0x80;
    const unsigned char code = byte_at(is_c1 ? ++index : index);
    result += is_c1 || code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, text[index]);
  }
  return result;
}

std::string quote(std::string_view text) {
  std::size_t length = std::min(text.size(), longest_quote);
  while (length > 0 && length < text.size() && continues_character(text[length])) --length;
  return '"' + printable(text.substr(0, length)) + (length < text.size() ? "...\"" : "\"");
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  return fmt::format("{}", fmt::join(words, separator));
}

std::string suggestion(std::string_view word, const std::vector<std::string>& known) {
  if (word.size() > longest_quote) return {};
  const std::string* nearest = nullptr;
  std::size_t least = std::min(word.size(), 3 + word.size() / 8);
  for (const std::string& candidate : known) {
    if (candidate.size() > word.size() + least) continue;
    const std::size_t distance = edit_distance(lowercase(word), lowercase(candidate));
    if (distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest != nullptr ? "; did you mean " + quote(*nearest) + "?" : "";
}

std::string unknown(std::string_view what, std::string_view word, const std::vector<std::string>& known) {
  std::string message = fmt::format("unknown {} {}{}", what, quote(word), suggestion(word, known));
  if (known.size() > longest_list) return message;
  return message + (known.empty() ? " (there are none)" : " (valid: " + printable(join(known)) + ")");
}

std::string format_bytes(std::int64_t bytes) {
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, units.at(unit));
}

std::string format_list(std::span<const std::int64_t> values) { return fmt::format("[{}]", fmt::join(values, ", ")); }

}  // namespace normrun
