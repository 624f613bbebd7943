#pragma once

#include <normrun/error.hpp>

#include "backend/device.hpp"
#include "backend/gemm_runner.hpp"
#include "cuda/schedule/target.hpp"

namespace normrun::cuda {

/// A stream or an event, destroyed with its last owner.
using Handle = std::shared_ptr<void>;

/// What stays the same in all launches of a kernel.
struct KernelShape {
  int threads;
  int shared_bytes;
  int cluster_size;
  bool cooperative;
};

/// A tensor of 16-bit elements, from its innermost axis on, and the box of it that TMA copies in swizzled lines of 128
/// bytes.
struct TensorBoxes {
  Shape extents;
  Shape strides;
  std::vector<int> box;
};

constexpr int tensor_map_bytes = 128;

/// Only the driver knows which clusters fit: that depends on how the card's SMs are grouped.
class ClusterDoesNotFit : public Error {
 public:
  ClusterDoesNotFit(const std::string& kernel, int blocks)
      : Error(ErrorKind::resource, "kernel " + kernel, "its cluster of blocks does not fit on this card"),
        size(blocks) {}

  int size;
};

/// Resources are made in the primary context, which lasts. Launches stay in the caller's green context, if it has one.
enum class Context { primary, callers };

class Kernel {
 public:
  virtual ~Kernel() = default;

  /// The number of its blocks that can be resident at once: one wave.
  virtual std::int64_t capacity() const = 0;
  /// With `overlaps`, it uses programmatic dependent launch: it may start up while the kernel before still runs.
  virtual void launch(std::int64_t blocks, std::span<std::uint64_t> arguments, void* stream, bool overlaps) const = 0;
};

/// A GPU, as far as plans need it. Tests implement it with the host twin.
class Gpu : public Device {
 public:
  virtual const Target& target() const = 0;
  /// The SMs of the green context in which work on that stream runs; 0 outside of one.
  virtual int green_context_sms(void* /*stream*/) const { return 0; }
  virtual bool is_capturing(void* /*stream*/) const { return false; }
  /// It may throw `ClusterDoesNotFit`.
  virtual std::shared_ptr<const Kernel> load(const std::string& image, const std::string& name,
                                             const KernelShape& shape) const = 0;

  /// `sms` is a limit to choose kernels for; 0 for none.
  virtual std::unique_ptr<GemmRunner> make_gemm_runner(const Gemm& gemm, SymbolValues largest, int sms) const = 0;
  /// Loads cuBLASLt's kernels for these sizes now. Loading them in the first run would wait for all other streams.
  virtual void preload(const Gemm& /*gemm*/, const std::vector<Extents>& /*samples*/, int /*sms*/) const {}
  /// Writes the tensor map of an aligned `address` to `to`.
  virtual void encode(const TensorBoxes& boxes, const void* address, SymbolValues sizes, void* to) const = 0;
  virtual Handle create_stream() const = 0;
  virtual Handle create_event(bool timed) const = 0;
  /// Launches and the calls below must be made between `enter` and `leave`, which also mark an NVTX range. `enter`
  /// returns what `leave` needs.
  virtual bool enter(const char* label, Context context) const = 0;
  virtual void leave(bool entered) const noexcept = 0;
  virtual void record(void* event, void* stream) const = 0;
  virtual void wait(void* stream, void* event) const = 0;
  /// Waits for the second event.
  virtual double microseconds_between(void* start, void* end) const = 0;
};

class GpuScope {
 public:
  explicit GpuScope(const Gpu& gpu, const char* label = "normrun", Context context = Context::primary)
      : gpu_(gpu), entered_(gpu.enter(label, context)) {}
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;
  ~GpuScope() { gpu_.leave(entered_); }

 private:
  const Gpu& gpu_;
  bool entered_;
};

/// The GPU of that number. Throws, saying why, if it cannot be used.
std::shared_ptr<const Gpu> open_gpu(int ordinal);
/// Throws, saying why, if there is no driver.
int count_gpus();

}  // namespace normrun::cuda
