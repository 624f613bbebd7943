#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cuda/schedule/target.hpp"

namespace normrun::cuda {

struct Header {
  const char* name;
  const char* text;
};

/// The files of kernels/cuda, embedded when normrun is built.
std::span<const Header> kernel_headers();

/// The alignment that a build of a kernel needs of its pointers. Both builds give the same bits.
enum class Alignment { vector, element };

/// Compiles kernel source into an image that a GPU loads.
class Toolchain {
 public:
  virtual ~Toolchain() = default;

  /// The version and flags of its compiler for that GPU: all that an image depends on beside the source, the headers
  /// and the architecture.
  virtual std::string identity(const Target& target) const = 0;
  /// The major version of CUDA that a driver needs to load its images.
  virtual int cuda_major(const Target& target) const = 0;
  /// Several threads may call it at once.
  virtual std::string compile(const std::string& source, const Target& target, Alignment alignment) const = 0;
};

/// It uses the newest NVRTC that suits the GPU and its driver, and loads it on first need.
const Toolchain& nvrtc();

}  // namespace normrun::cuda
