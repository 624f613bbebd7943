#pragma once

#include <string>

/// Documents that are written from the op table.
namespace normrun {

/// A Markdown table of all ops.
std::string op_reference();
/// The JSON Schema of graph files, for editors.
std::string graph_schema();

}  // namespace normrun
