#pragma once

#include <string>

/// Documents that are written from the op table.
namespace normrun {

/// A Markdown table of all ops.
std::string op_reference();
/// The JSON Schema of graph files, for editors.
std::string graph_schema();
/// The table itself as JSON, from which tools/generate.py writes the builder methods.
std::string op_signatures();

}  // namespace normrun
