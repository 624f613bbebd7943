#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace normrun {

/// A user's text with control characters escaped, so that it cannot steer a terminal.
std::string printable(std::string_view text);
/// A user's text as it stands in messages: printable, in quotes, and cut if very long.
std::string quote(std::string_view text);
std::string lowercase(std::string_view text);
std::string replace_all(std::string text, std::string_view from, std::string_view to);
std::string join(const std::vector<std::string>& words, std::string_view separator = ", ");

/// `; did you mean "x"?` for the nearest of `known`, or nothing if none is near.
std::string suggestion(std::string_view word, const std::vector<std::string>& known);
/// `unknown WHAT "word"`, then a near miss and the valid choices.
std::string unknown(std::string_view what, std::string_view word, const std::vector<std::string>& known);

std::string format_bytes(std::int64_t bytes);
std::string format_list(std::span<const std::int64_t> values);

}  // namespace normrun
