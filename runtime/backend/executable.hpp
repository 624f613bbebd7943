#pragma once

#include "backend/device.hpp"
#include "base/number.hpp"
#include "cache/records.hpp"
#include "cuda/launch.cuh"
#include "ranks/ranks.hpp"

namespace normrun {

/// One run. Pointers and scalars are by binding, sizes by symbol.
struct Call {
  std::span<void* const> pointers;
  std::span<const Number> scalars;
  SymbolValues sizes;
  void* workspace;
  void* stream;
  /// Null in one process.
  const Ranks* ranks;
  Overlap overlap = Overlap::none;
};

struct Interval {
  double start_microseconds;
  double end_microseconds;
};

constexpr int vector_alignment = 16;

/// The state that one thread needs to run an executable.
class Runner {
 public:
  virtual ~Runner() = default;

  /// Called when a tensor is bound at an address that is no multiple of `vector_alignment`. It may compile.
  virtual void prepare_for_unaligned() {}
  virtual void run(const Call& call) = 0;
  /// Runs, waits, and says when each kernel ran.
  virtual std::vector<Interval> trace(const Call& call) = 0;
};

/// What `plan` shows.
struct PlanSummary {
  /// What runs a kernel's matrix products on a GPU.
  enum class Multiplier { none, own, library };

  struct Kernel {
    std::string name;
    std::vector<int> nodes;
    std::string cut_reason;
    bool is_collective = false;
    Multiplier multiplier = Multiplier::none;
    std::int64_t bytes = 0;
    int stream = 0;
    std::vector<int> needs{};
    /// One entry for each variant.
    std::vector<std::string> schedules{};
    std::vector<std::string> sources{};
    double expected_microseconds = 0;
    /// For its bytes alone, at the device's peak bandwidth.
    double roofline_microseconds = 0;
    int candidates = 0;
    std::int64_t blocks = 0;
    int threads = 0;
    int shared_bytes = 0;
    std::vector<int> possible_cuts{};
  };
  struct Buffer {
    std::string name;
    std::int64_t offset;
    std::int64_t bytes;
    int first_kernel;
    int last_kernel;
  };

  std::vector<Kernel> kernels;
  std::vector<Buffer> buffers;
  int streams = 1;
  std::int64_t workspace_bytes = 0;
  /// Where the fuser was told to cut.
  std::vector<int> cuts{};
};

/// What a plan file keeps for its back end. It is only an offer: whatever does not fit is made again.
struct SavedKernels {
  /// The hardware that they were planned for.
  std::map<std::string, std::int64_t> target{};
  /// By kernel, and then from the largest sizes of a range down.
  std::vector<std::vector<std::string>> schedules{};
  Records images{};
  std::vector<int> cuts{};
};

/// A program prepared for one device. It does not change, and threads share it.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual const PlanSummary& summary() const = 0;
  /// Memory that a run takes beside the tensors and the workspace.
  virtual std::int64_t scratch_bytes() const { return 0; }
  virtual SavedKernels saved_kernels(bool /*with_images*/) const { return {}; }
  /// The executable must outlive it.
  virtual std::unique_ptr<Runner> make_runner() const = 0;
};

}  // namespace normrun
