#pragma once

#include "backend/backend.hpp"
#include "cuda/driver/gpu.hpp"
#include "cuda/driver/toolchain.hpp"

namespace normrun::cuda {

/// Plans, compiles and loads a program, or finds it in one of the two caches: this process's and the disk's.
class CudaBackend final : public Backend {
 public:
  /// If a green context is current, its plans are for that context's SMs.
  explicit CudaBackend(std::shared_ptr<const Gpu> gpu, const Toolchain& toolchain = nvrtc())
      : gpu_(std::move(gpu)),
        target_(gpu_->target().limited_to(gpu_->green_context_sms(nullptr))),
        toolchain_(toolchain) {}
  explicit CudaBackend(const Target& target) : target_(target), toolchain_(nvrtc()) {}

  std::string name() const override { return gpu_ ? gpu_->name() : target_.name(); }
  std::shared_ptr<const Ranks> join(const Communicator& communicator) const override;
  CompileResult compile(const CompileRequest& request) const override;

  const std::shared_ptr<const Gpu>& gpu() const { return gpu_; }
  const Toolchain& toolchain() const { return toolchain_; }

 private:
  std::optional<std::string> compiler_identity() const;
  Target reconcile(SavedKernels& saved, const Options& options) const;
  void prepare(const CompileRequest& request, const Target& target, const std::string& key,
               CompileResult& result) const;

  std::shared_ptr<const Gpu> gpu_;
  Target target_;
  const Toolchain& toolchain_;
};

}  // namespace normrun::cuda
