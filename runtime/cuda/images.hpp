#pragma once

#include "cache/disk_cache.hpp"
#include "cache/records.hpp"
#include "cuda/driver/toolchain.hpp"
#include "cuda/launch_plan.hpp"

namespace normrun::cuda {

/// A plan's compiled kernels. An image's key covers its source, the headers and the architecture, so it is never
/// stale: one from another release or GPU is simply not found.
class ImageStore {
 public:
  ImageStore(const Toolchain& toolchain, DiskCache disk, const Target& target)
      : toolchain_(&toolchain), disk_(std::move(disk)), target_(target) {}

  /// Adds images from a plan file or the cache. Those that the plan does not need are ignored.
  void offer(const Records& images, int cuda_major);
  /// Takes the plan's missing images from the disk or compiles them, several at a time. Returns how many it compiled.
  int build(const LaunchPlan& plan, Alignment alignment);

  std::string key(const KernelSource& source, Alignment alignment) const;
  const std::string& image(const std::string& key) const { return images_.at(key); }
  /// Those of its images that the plan can use.
  Records built(const LaunchPlan& plan) const;

  /// The major version of CUDA that a driver needs for all its images; 0 if that is not known.
  int cuda_major() const { return cuda_major_; }

 private:
  const Toolchain* toolchain_;
  DiskCache disk_;
  Target target_;
  Records images_;
  int cuda_major_ = 0;
};

}  // namespace normrun::cuda
