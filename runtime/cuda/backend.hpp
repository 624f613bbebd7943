#pragma once

#include "backend/backend.hpp"
#include "cuda/driver/gpu.hpp"
#include "cuda/driver/toolchain.hpp"

namespace normrun::cuda {

/// Plans, compiles and loads a program, or finds it in one of the two caches: this process's and the disk's.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(std::shared_ptr<const Gpu> gpu, const Toolchain& toolchain = nvrtc())
      : gpu_(std::move(gpu)), target_(gpu_->target()), toolchain_(toolchain) {}
  explicit CudaBackend(const Target& target) : target_(target), toolchain_(nvrtc()) {}

  std::string name() const override { return gpu_ ? gpu_->name() : target_.name(); }
  std::shared_ptr<const Ranks> join(const Communicator& communicator) const override;
  CompileResult compile(const CompileRequest& request) const override;

  const std::shared_ptr<const Gpu>& gpu() const { return gpu_; }
  const Toolchain& toolchain() const { return toolchain_; }

 private:
  Target target_for(const SavedKernels& saved) const;

  std::shared_ptr<const Gpu> gpu_;
  Target target_;
  const Toolchain& toolchain_;
};

}  // namespace normrun::cuda
