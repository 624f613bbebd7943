#pragma once

#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {

/// One 8-byte argument of a kernel, after the `LaunchParams`.
struct KernelArgument {
  enum class Kind { buffer, host_scalar, size };

  Kind kind;
  /// The buffer, or the host scalar's binding.
  int index = -1;
  Size size{};
  /// The alignment that the aligned build needs of a buffer's address.
  int alignment = 1;
};

struct KernelSource {
  std::string name;
  std::string text;
  std::vector<KernelArgument> arguments;
};

/// How generated code names its values. NVRTC gets names by role, so that graphs which differ only in names share
/// kernels, and no user's text is compiled. `plan --source` shows the tensors' names. Both give the same machine code.
enum class Naming { by_role, by_tensor };

/// `largest` are the largest sizes at which the kernel will run; they decide the width of its indices.
KernelSource generate_source(const Region& region, const Schedule& schedule, const std::string& name,
                             SymbolValues largest, Naming naming);

}  // namespace normrun::cuda
