#pragma once

#include <string>
#include <vector>

#include "base/json.hpp"

namespace normrun::tool {

using Row = std::vector<std::string>;

/// Prints rows with their columns lined up.
void print_table(const std::vector<Row>& rows);
void print_json(const Json& value);

}  // namespace normrun::tool
