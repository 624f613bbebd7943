#pragma once

#include "base/json.hpp"

namespace normrun {

/// A graph document as a person would lay it out: one tensor or node a line, keys in their usual order.
std::string format_graph(const Json& document);

}  // namespace normrun
