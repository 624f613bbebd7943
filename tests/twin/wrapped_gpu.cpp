#include "twin/wrapped_gpu.hpp"

#include "cuda/backend.hpp"
#include "cuda/driver/gpu.hpp"
#include "cuda/driver/toolchain.hpp"

namespace twin {
namespace {

using namespace normrun;
using namespace normrun::cuda;

class WrappedKernel final : public Kernel {
 public:
  WrappedKernel(std::shared_ptr<const Kernel> inner, const Hooks& hooks) : inner_(std::move(inner)), hooks_(hooks) {}

  std::int64_t capacity() const override { return inner_->capacity(); }
  void launch(std::int64_t blocks, std::span<std::uint64_t> arguments, void* stream, bool overlaps) const override {
    hooks_.before_call();
    inner_->launch(blocks, arguments, stream, overlaps);
    hooks_.after_launch(arguments);
  }

 private:
  std::shared_ptr<const Kernel> inner_;
  const Hooks& hooks_;
};

class WrappedGpu final : public Gpu, public Toolchain {
 public:
  WrappedGpu(CudaBackend inner, const Hooks& hooks) : inner_(std::move(inner)), hooks_(hooks) {}

  std::string identity(const Target& target) const override { return inner_.toolchain().identity(target); }
  int cuda_major(const Target& target) const override { return inner_.toolchain().cuda_major(target); }
  std::string compile(const std::string& source, const Target& target, Alignment alignment) const override {
    hooks_.before_call();
    return inner_.toolchain().compile(source, target, alignment);
  }

  std::string name() const override { return inner_.gpu()->name(); }
  std::string description() const override { return name(); }
  const Target& target() const override { return inner_.gpu()->target(); }
  std::int64_t free_bytes() const override { return gpu().free_bytes(); }
  Allocation allocate(std::int64_t bytes) const override { return counted(gpu().allocate(bytes)); }
  void upload(void* to, const void* from, std::int64_t bytes) const override { gpu().upload(to, from, bytes); }
  void download(void* to, const void* from, std::int64_t bytes) const override { gpu().download(to, from, bytes); }
  void copy(void* to, const void* from, std::int64_t bytes, void* stream) const override {
    gpu().copy(to, from, bytes, stream);
  }
  std::vector<double> time(const std::function<void(void*)>& work, int repeats) const override {
    return gpu().time(work, repeats);
  }
  std::shared_ptr<const Kernel> load(const std::string& image, const std::string& name,
                                     const KernelShape& shape) const override {
    return counted(std::make_shared<WrappedKernel>(gpu().load(image, name, shape), hooks_));
  }
  std::unique_ptr<GemmRunner> make_gemm_runner(const Gemm& gemm, SymbolValues largest, int sms) const override {
    return gpu().make_gemm_runner(gemm, largest, sms);
  }
  void encode(const TensorBoxes& boxes, const void* address, SymbolValues sizes, void* to) const override {
    gpu().encode(boxes, address, sizes, to);
  }
  Handle create_stream() const override { return counted(gpu().create_stream()); }
  Handle create_event(bool timed) const override { return counted(gpu().create_event(timed)); }
  bool enter(const char* label, Context context) const override { return gpu().enter(label, context); }
  void leave(bool entered) const noexcept override { inner_.gpu()->leave(entered); }
  void record(void* event, void* stream) const override { gpu().record(event, stream); }
  void wait(void* stream, void* event) const override { gpu().wait(stream, event); }
  double microseconds_between(void* start, void* end) const override { return gpu().microseconds_between(start, end); }

 private:
  const Gpu& gpu() const {
    hooks_.before_call();
    return *inner_.gpu();
  }

  template <class Resource>
  std::shared_ptr<Resource> counted(const std::shared_ptr<Resource>& resource) const {
    return {std::make_shared<std::pair<std::shared_ptr<Resource>, std::shared_ptr<int>>>(resource, hooks_.token),
            resource.get()};
  }

  CudaBackend inner_;
  const Hooks& hooks_;
};

}  // namespace

CompileOverrides wrapped(const CompileOverrides& inner, const Hooks& hooks) {
  const auto gpu = std::make_shared<WrappedGpu>(dynamic_cast<const CudaBackend&>(*inner.backend), hooks);
  return {.backend = std::make_shared<CudaBackend>(gpu, *gpu)};
}

}  // namespace twin
