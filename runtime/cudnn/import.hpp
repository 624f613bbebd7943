#pragma once

#include "base/json.hpp"

/// Reads the JSON that cuDNN's frontend writes for a graph.
namespace normrun::cudnn {

bool is_frontend_graph(const Json& document);
/// The same work as a graph document. What has no counterpart is refused in cuDNN's own words, never dropped.
Json import_graph(const Json& document, const std::string& source);

}  // namespace normrun::cudnn
