#pragma once

#include "compiler/region/loop_nest.hpp"

namespace normrun {

/// Sends a region's store to a new piece of the workspace, and returns the region that copies it to its place.
Region divert_store(Region& region, int store, std::vector<Buffer>& buffers);

/// Where a kernel cannot write whole bytes of a packed tensor, it stores a byte for each element, and a second kernel
/// packs those.
void pack_apart(Fusion& fusion, const Capabilities& capabilities);

}  // namespace normrun
