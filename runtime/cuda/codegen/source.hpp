#pragma once

#include "cuda/schedule/schedule.hpp"

namespace normrun::cuda {

/// One 8-byte argument of a kernel, after the geometry.
struct KernelArgument {
  enum class Kind { buffer, host_scalar, size };

  Kind kind;
  /// The buffer, or the host scalar's binding.
  int index = -1;
  Size size{};
  /// What the wide build needs of a buffer's address.
  int alignment = 1;
};

/// It holds no text of the user's, so kernels are shared between graphs that differ in names.
struct KernelSource {
  std::string name;
  std::string text;
  std::vector<KernelArgument> arguments;
};

/// `largest` are the largest sizes at which the kernel will run; they decide the width of its indices.
KernelSource generate_source(const Region& region, const Tiling& tiling, const std::string& name, SymbolValues largest);

}  // namespace normrun::cuda
