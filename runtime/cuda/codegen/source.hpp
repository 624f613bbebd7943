#pragma once

#include "cuda/driver/gpu.hpp"
#include "cuda/schedule/resources.hpp"

namespace normrun::cuda {

/// One argument of a kernel, after the `LaunchParams`. It has 8 bytes, unless it is the next region's `LaunchParams` or
/// a tensor map.
struct KernelArgument {
  enum class Kind { buffer, host_real, host_integer, size, launch_params, tensor_map };

  Kind kind;
  /// The buffer, or the host scalar's binding.
  int index = -1;
  Size size{};
  /// The alignment that the aligned build needs of a buffer's address.
  int alignment = 1;
  TensorBoxes boxes{};
};

struct KernelSource {
  std::string name;
  std::string text;
  std::vector<KernelArgument> arguments;
};

/// How generated code names its values. NVRTC gets names by role, so that graphs which differ only in names share
/// kernels, and no user's text is compiled. `plan --source` shows the tensors' names. Both give the same machine code.
enum class Naming { by_role, by_tensor };

struct ScheduledRegion {
  const Region& region;
  Schedule schedule;
  /// For the prologue of products: the buffer of their `a`, which it leaves in shared memory.
  std::optional<int> kept{};
  /// Whether a grid team merges its columns in one round. The expected sizes decide; either way is right at any sizes.
  bool merges_directly = false;
};

/// The bytes that a kernel has for its arguments.
constexpr int argument_capacity = 4096;
/// The most of them that the region takes, under this schedule or any other.
int most_argument_bytes(const ScheduledRegion& scheduled, SymbolValues largest);

/// With several regions, each takes its own blocks, in their order. Their block sizes must agree. Neighbours that
/// differ only in their arguments share their code. `largest` are the largest sizes at which the kernel will run; they
/// decide the width of its indices.
KernelSource generate_source(const std::vector<ScheduledRegion>& regions, const std::string& name, SymbolValues largest,
                             Naming naming);

}  // namespace normrun::cuda
