#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace normrun {

using Json = nlohmann::json;

/// Parses JSON as people save it: with a byte-order mark, in UTF-16, with comments.
/// Refuses empty and broken text, duplicate keys and deep nesting, naming `source` and the line.
/// An array "nodes" at the top is refused as soon as it has more than `most_nodes` entries.
Json parse_json(std::string_view bytes, const std::string& source, std::size_t most_nodes = SIZE_MAX);

/// On one line. Bytes that are not UTF-8 are replaced.
std::string to_text(const Json& value);

}  // namespace normrun
