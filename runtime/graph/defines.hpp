#pragma once

#include <set>

#include "base/json.hpp"

/// A graph's "defines" are named numbers and texts, which replace "{name}" in its tensors and nodes.
namespace normrun {

/// The defines that reach a graph from its callers.
struct Defines {
  Json values = Json::object();
  /// The names that have replaced something, in any graph of the document.
  std::set<std::string>* used;
};

/// Replaces the document's own defines, and removes them. A caller's value goes before the document's. Returns what
/// the graphs that the document calls inherit.
Defines apply_defines(Json& document, const std::string& place, Defines inherited);

/// Gives a define of the document, or of a graph that it calls, another value. `text` must be a number where the
/// present value is one.
void set_define(Json& document, const std::string& place, const std::string& name, const std::string& text);

}  // namespace normrun
