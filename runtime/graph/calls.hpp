#pragma once

#include "graph/reader.hpp"

namespace normrun {

/// Whether the document has defines, called graphs or calls.
bool needs_expansion(const Json& document);

/// Replaces the document's defines by their values, and each call by the nodes of its rounds. Called files must have
/// been embedded. Nodes and tensors that come from a call say so under "origin", for messages.
Json expand_calls(const Json& document, const std::string& source, const Signatures& ops);

}  // namespace normrun
