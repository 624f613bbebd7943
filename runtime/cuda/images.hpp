#pragma once

#include "cache/disk_cache.hpp"
#include "cache/records.hpp"
#include "cuda/blueprint.hpp"
#include "cuda/toolchain.hpp"

namespace normrun::cuda {

/// Compiled kernels. A key covers the source, the headers and the architecture, so an image is never stale: one
/// from another release or card is simply not found.
using Images = Records;

std::string image_key(const KernelSource& source, const Target& target, bool wide);

/// Leaves in `images` exactly those that the blueprint needs, taking the missing ones from the disk or compiling
/// them, several at a time. Returns how many kernels were compiled.
int complete_images(Images& images, const Blueprint& blueprint, const Toolchain& toolchain, const DiskCache& disk);

}  // namespace normrun::cuda
