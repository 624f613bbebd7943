#pragma once

#include "base/json.hpp"
#include "graph/model.hpp"

namespace normrun {

using Signatures = std::vector<const Signature*>;

/// Reads a graph document and checks all that does not depend on sizes.
Model read_model(const Json& document, const std::string& source, const Signatures& ops);

}  // namespace normrun
