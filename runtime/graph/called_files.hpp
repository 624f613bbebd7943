#pragma once

#include <vector>

#include "base/files.hpp"
#include "base/json.hpp"

namespace normrun {

/// Replaces each path under "graphs" by the graph in that file, so that the document stands alone. Paths are relative
/// to `file`, which the document came from. Each graph that is read keeps its path under "origin". Returns the
/// files that were read.
std::vector<Path> embed_called_files(Json& document, const Path& file);

}  // namespace normrun
