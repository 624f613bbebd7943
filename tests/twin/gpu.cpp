#include "twin/gpu.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstring>
#include <mutex>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "cuda/backend.hpp"
#include "twin/gemm_runner.hpp"
#include "twin/grid.hpp"

namespace twin {
namespace {

using namespace normrun;
using namespace normrun::cuda;
namespace fs = std::filesystem;

/// The kernel headers, with the twin in place of the hardware. The folder is named after their contents, so
/// kernels compiled by an earlier run of the tests are used again.
const Path& twin_folder() {
  static const Path folder = [] {
    Records files;
    for (const Header& header : kernel_headers()) files[header.name] = header.text;
    for (const char* name : {"hardware.cuh", "hardware_sm90.cuh", "machine.hpp"})
      files[name] = read_file(Path(NORMRUN_SOURCE_DIR) / "tests/twin" / name, 1 << 20);
    Path path = Path(NORMRUN_BINARY_DIR) / "twin" / hash_of(seal(files));
    fs::create_directories(path);
    for (const auto& [name, text] : files) write_file(path / name, text);
    return path;
  }();
  return folder;
}

/// An image is the source itself. It is compiled at its first launch, so that builds that never run cost nothing.
class SourceToolchain final : public Toolchain {
 public:
  std::string identity(const Target& /*target*/) const override { return "twin"; }
  int cuda_major(const Target& /*target*/) const override { return 0; }
  std::string compile(const std::string& source, const Target& /*target*/, Alignment alignment) const override {
    return fmt::format("#define NORMRUN_ALIGNED {}\n{}", alignment == Alignment::vector, source);
  }
};

Entry build_for_host(const std::string& source) {
  const std::string stem = (twin_folder() / hash_of(source)).string();
  if (!fs::exists(stem + ".so")) {
    write_file(stem + ".cpp", source);
    const std::string command = fmt::format(
        "{0} -std=c++20 -O0 -w -fpermissive -fsanitize=address --param asan-stack=0 -ffp-contract=off "
        "-fno-strict-aliasing -fno-gnu-unique -shared -fPIC -Wl,-Bsymbolic "
        "'{1}.cpp' -o '{1}'.$$ && mv '{1}'.$$ '{1}.so'",
        NORMRUN_CXX, stem);
    if (std::system(command.c_str()) != 0) fail(stem + ".cpp", "does not compile for the host");  // NOLINT
  }
  void* const library = dlopen((stem + ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(stem + ".so", "{}", dlerror());  // NOLINT(concurrency-mt-unsafe)
  return reinterpret_cast<Entry>(dlsym(library, "twin_entry"));
}

class TwinKernel final : public Kernel {
 public:
  TwinKernel(std::string source, const KernelShape& shape) : source_(std::move(source)), shape_(shape) {}

  std::int64_t capacity() const override { return INT32_MAX; }
  void launch(std::int64_t blocks, std::span<std::uint64_t> arguments, void* /*stream*/,
              bool /*overlaps*/) const override {
    std::call_once(built_, [&] { entry_ = build_for_host(source_); });
    run_grid(entry_, arguments.data(), blocks, shape_, ++launches_);
  }

 private:
  std::string source_;
  KernelShape shape_;
  mutable std::once_flag built_;
  mutable Entry entry_ = nullptr;
  mutable std::atomic<unsigned> launches_ = 0;
};

std::atomic<std::int64_t>& idle_count() {
  static std::atomic<std::int64_t> count = 0;
  return count;
}

class IdleKernel final : public Kernel {
 public:
  std::int64_t capacity() const override { return INT32_MAX; }
  void launch(std::int64_t /*blocks*/, std::span<std::uint64_t> /*arguments*/, void* /*stream*/,
              bool /*overlaps*/) const override {
    ++idle_count();
  }
};

/// Launches run at once, in order, whatever their stream.
class PretendGpu final : public Gpu {
 public:
  PretendGpu(const Target& target, bool runs, Timings timings)
      : target_(target), runs_(runs), timings_(std::move(timings)) {}

  std::string name() const override { return runs_ ? "twin" : "idle"; }
  std::string description() const override { return name(); }
  std::int64_t free_bytes() const override { return host_.free_bytes(); }
  void upload(void* to, const void* from, std::int64_t bytes) const override { host_.upload(to, from, bytes); }
  void download(void* to, const void* from, std::int64_t bytes) const override { host_.download(to, from, bytes); }
  void copy(void* to, const void* from, std::int64_t bytes, void* stream) const override {
    host_.copy(to, from, bytes, stream);
  }
  std::vector<double> time(const std::function<void(void*)>& work, int repeats) const override {
    if (runs_) return host_.time(work, repeats);
    work(nullptr);
    std::vector<double> microseconds(repeats, timings_(timed_++));
    return microseconds;
  }

  /// Full of NaN, so that what is read before it is written shows.
  Allocation allocate(std::int64_t bytes) const override {
    Allocation memory = host_.allocate(bytes);
    std::memset(memory.get(), 0xff, bytes);
    return memory;
  }

  const Target& target() const override { return target_; }
  int green_context_sms(void* stream) const override {
    return stream != nullptr && stream == green_stream() ? green_stream_sms : 0;
  }
  std::shared_ptr<const Kernel> load(const std::string& image, const std::string& /*name*/,
                                     const KernelShape& shape) const override {
    if (!runs_) return std::make_shared<IdleKernel>();
    return std::make_shared<TwinKernel>(image, shape);
  }
  std::unique_ptr<GemmRunner> make_gemm_runner(const Gemm& gemm, SymbolValues /*largest*/, int /*sms*/) const override {
    return std::make_unique<PlainMultiplier>(gemm);
  }
  void encode(const TensorBoxes& boxes, const void* address, SymbolValues sizes, void* to) const override {
    TensorMap map{static_cast<const unsigned short*>(address), {}, {}, {}, {}};
    for (int axis = 0; axis < count_of(boxes.box); ++axis) {
      map.strides[axis] = boxes.strides[axis].value(sizes);
      map.extents[axis] = static_cast<int>(boxes.extents[axis].value(sizes));
      map.box[axis] = boxes.box[axis];
    }
    static_assert(sizeof map == tensor_map_bytes);
    std::memcpy(to, &map, sizeof map);
  }
  Handle create_stream() const override { return std::make_shared<int>(); }
  Handle create_event(bool /*timed*/) const override { return std::make_shared<int>(); }
  bool enter(const char* /*label*/, Context /*context*/) const override { return false; }
  void leave(bool /*entered*/) const noexcept override {}
  void record(void* /*event*/, void* /*stream*/) const override {}
  void wait(void* /*stream*/, void* /*event*/) const override {}
  double microseconds_between(void* /*start*/, void* /*end*/) const override { return 0; }

 private:
  Host host_{"twin"};
  Target target_;
  bool runs_;
  Timings timings_;
  mutable std::atomic<int> timed_ = 0;
};

CompileOverrides overrides_for(const Target& target, bool runs, const Timings& timings = {}) {
  static const SourceToolchain toolchain;
  return {.backend = std::make_shared<CudaBackend>(std::make_shared<PretendGpu>(target, runs, timings), toolchain)};
}

}  // namespace

// So few SMs and so little shared memory that small tensors need teams, loops and second reads.
CompileOverrides pretend_gpu(int arch) { return overrides_for({arch, 6, 72 << 10, 1024, 1 << 20, 150, 1980}, true); }
CompileOverrides pretend_h100() { return overrides_for(typical_target("sm_90"), true); }
void* green_stream() {
  static int stream = 0;
  return &stream;
}
CompileOverrides idle_gpu(const Timings& timings) { return overrides_for(typical_target("sm_90"), false, timings); }
std::int64_t idle_launches() { return idle_count(); }

}  // namespace twin
