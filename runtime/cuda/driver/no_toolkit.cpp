// Stands in for the driver and NVRTC in a build without the CUDA Toolkit.
#include "base/error.hpp"
#include "cuda/driver/gpu.hpp"
#include "cuda/driver/toolchain.hpp"
#include "cuda/driver/toolkit.hpp"

namespace normrun::cuda {
namespace {

[[noreturn]] void missing() { fail("", "this normrun was built without the CUDA Toolkit"); }

class Missing final : public Toolchain {
 public:
  std::string identity(const Target& /*target*/) const override { missing(); }
  int cuda_major(const Target& /*target*/) const override { missing(); }
  std::string compile(const std::string& /*source*/, const Target& /*target*/, Alignment /*alignment*/) const override {
    missing();
  }
};

}  // namespace

std::shared_ptr<const Gpu> open_gpu(int /*ordinal*/) { missing(); }

int count_gpus() { missing(); }

LibraryInfo driver_library() { missing(); }
LibraryInfo nvrtc_library(const Target& /*target*/) { missing(); }
LibraryInfo cublaslt_library() { missing(); }

const Toolchain& nvrtc() {
  static const Missing instance;
  return instance;
}

}  // namespace normrun::cuda
