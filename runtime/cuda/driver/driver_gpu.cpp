#include <nvtx3/nvToolsExt.h>

#include <array>
#include <cstring>
#include <map>
#include <mutex>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "cuda/driver/cublaslt.hpp"
#include "cuda/driver/driver.hpp"
#include "cuda/driver/gpu.hpp"

namespace normrun::cuda {
namespace {

CUdeviceptr on_device(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

/// Frees a resource in the context that made it, from whichever thread drops it last.
template <class Resource, class Destroy>
std::shared_ptr<Resource> owned(CUcontext context, Resource* resource, Destroy destroy) {
  return {resource, [context, destroy](Resource* dropped) {
            if (driver().cuCtxPushCurrent(context) != CUDA_SUCCESS) return;  // The process is ending.
            destroy(dropped);
            driver().cuCtxPopCurrent(nullptr);
          }};
}

/// Whether the kernel may start by programmatic dependent launch. Cooperative ones are tested only under CUDA 13.
bool can_overlap(const Target& target, const KernelShape& shape) {
  return target.arch >= 90 && (!shape.cooperative || target.driver_major >= 13);
}

class DriverKernel final : public Kernel {
 public:
  DriverKernel(CUcontext context, const Target& target, const std::string& image, const std::string& name,
               const KernelShape& shape)
      : shape_(shape), can_overlap_(can_overlap(target, shape)) {
    CUmodule module = nullptr;
    check(driver().cuModuleLoadData(&module, image.data()), "load a kernel");
    module_ = owned(context, module, driver().cuModuleUnload);
    check(driver().cuModuleGetFunction(&function_, module, name.c_str()), "find a kernel");
    check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shape.shared_bytes),
          "reserve shared memory");
    if (shape.cluster_size > 8) {
      check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
            "allow large clusters");
    }
    capacity_ = find_capacity(target);
    if (capacity_ == 0 && shape.cluster_size > 1) throw ClusterDoesNotFit(name, shape.cluster_size);
    if (capacity_ == 0) fail("kernel " + name, "it does not fit on this card");
    int registers = 0;
    int local_bytes = 0;
    check(driver().cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function_), "query a kernel");
    check(driver().cuFuncGetAttribute(&local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function_), "query a kernel");
    log(LogLevel::debug, fmt::format("loaded {}: {} registers, {} bytes of local memory, {} blocks at once", name,
                                     registers, local_bytes, capacity_));
  }

  std::int64_t capacity() const override { return capacity_; }

  void launch(std::int64_t blocks, std::span<std::uint64_t> arguments, void* stream, bool overlaps) const override {
    Attributes attributes{};
    const CUlaunchConfig config = configure(blocks, stream, overlaps, attributes);
    void* parameter = arguments.data();
    check(driver().cuLaunchKernelEx(&config, function_, &parameter, nullptr), "launch a kernel");
  }

 private:
  using Attributes = std::array<CUlaunchAttribute, 3>;

  CUlaunchConfig configure(std::int64_t blocks, void* stream, bool overlaps, Attributes& attributes) const {
    unsigned count = 0;
    const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
      attributes.at(count).id = id;
      return attributes.at(count++).value;
    };
    if (shape_.cluster_size > 1)
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {static_cast<unsigned>(shape_.cluster_size), 1, 1};
    if (shape_.cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
    if (overlaps && can_overlap_)
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
    return {static_cast<unsigned>(blocks),
            1,
            1,
            static_cast<unsigned>(shape_.threads),
            1,
            1,
            static_cast<unsigned>(shape_.shared_bytes),
            static_cast<CUstream>(stream),
            attributes.data(),
            count};
  }

  std::int64_t find_capacity(const Target& target) const {
    int count = 0;
    if (shape_.cluster_size == 1) {
      check(
          driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, function_, shape_.threads, shape_.shared_bytes),
          "query occupancy");
      return std::int64_t{count} * target.sm_count;
    }
    Attributes attributes{};
    const CUlaunchConfig config = configure(shape_.cluster_size, nullptr, false, attributes);
    const CUresult result = driver().cuOccupancyMaxActiveClusters(&count, function_, &config);
    if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) return 0;
    check(result, "query occupancy");
    return std::int64_t{count} * shape_.cluster_size;
  }

  KernelShape shape_;
  bool can_overlap_;
  Handle module_;
  CUfunction function_ = nullptr;
  std::int64_t capacity_ = 0;
};

/// Works in the GPU's primary context, the one that the CUDA runtime and PyTorch use.
class DriverGpu final : public Gpu {
 public:
  explicit DriverGpu(int ordinal) : ordinal_(ordinal) {
    if (ordinal >= count_gpus()) fail("", "this machine has {} GPUs, numbered from 0", count_gpus());
    check(driver().cuDeviceGet(&device_, ordinal), "open the GPU");
    constexpr int least_megahertz = 500;
    target_ = {10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
               attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
               attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
               attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
               attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
               peak_bandwidth(),
               std::max(attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1000, least_megahertz),
               driver_major()};
    if (target_.driver_major < 12)
      fail("", "the driver is for CUDA {}, and normrun needs release 525 or later, for CUDA 12", target_.driver_major);
    if (target_.arch < 80) fail("", "the GPU is {}, and normrun needs sm_80 or later", target_.name());
    check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "create a context");
  }

  std::string name() const override { return fmt::format("cuda:{}", ordinal_); }
  const Target& target() const override { return target_; }

  std::string description() const override {
    std::array<char, 256> model{};
    check(driver().cuDeviceGetName(model.data(), count_of(model), device_), "name the GPU");
    return fmt::format("{} ({})", name(), model.data());
  }

  bool is_capturing(void* stream) const override {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &capture);
    return capture != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  int green_context_sms(void* stream) const override {
    if (driver().cuStreamGetGreenCtx == nullptr) return 0;
    // A query that a capture does not allow would end it, so there the current context speaks for the stream.
    if (stream == nullptr || is_capturing(stream)) return green_sms_of(current_context());
    CUgreenCtx green = nullptr;
    if (driver().cuStreamGetGreenCtx(static_cast<CUstream>(stream), &green) != CUDA_SUCCESS || green == nullptr)
      return 0;
    CUdevResource resource{};
    check(driver().cuGreenCtxGetDevResource(green, &resource, CU_DEV_RESOURCE_TYPE_SM), "query a green context");
    return static_cast<int>(resource.sm.smCount);
  }

  std::int64_t free_bytes() const override {
    const GpuScope scope(*this);
    std::size_t free = 0;
    std::size_t total = 0;
    check(driver().cuMemGetInfo(&free, &total), "query memory");
    return static_cast<std::int64_t>(free);
  }

  Allocation allocate(std::int64_t bytes) const override {
    const GpuScope scope(*this);
    CUdeviceptr memory = 0;
    if (bytes != 0) check(driver().cuMemAlloc(&memory, bytes), "allocate memory");
    return owned(context_, std::bit_cast<std::byte*>(memory), [](std::byte* pointer) {
      if (pointer != nullptr) driver().cuMemFree(on_device(pointer));
    });
  }

  void upload(void* to, const void* from, std::int64_t bytes) const override {
    const GpuScope scope(*this);
    if (bytes != 0) check(driver().cuMemcpyHtoD(on_device(to), from, bytes), "copy to the GPU");
    // The copy may still be in flight, and a non-blocking stream would not wait for it.
    check(driver().cuStreamSynchronize(nullptr), "copy to the GPU");
  }

  void download(void* to, const void* from, std::int64_t bytes) const override {
    const GpuScope scope(*this);
    check(driver().cuCtxSynchronize(), "finish the run");
    if (bytes != 0) check(driver().cuMemcpyDtoH(to, on_device(from), bytes), "copy from the GPU");
  }

  void copy(void* to, const void* from, std::int64_t bytes, void* stream) const override {
    const GpuScope scope(*this);
    if (bytes != 0)
      check(driver().cuMemcpyDtoDAsync(on_device(to), on_device(from), bytes, static_cast<CUstream>(stream)), "copy");
  }

  std::vector<double> time(const std::function<void(void*)>& work, int repeats) const override {
    const int warm_ups = 1 + repeats / 7;
    const GpuScope scope(*this);
    const Handle stream = create_stream();
    check(driver().cuCtxSynchronize(), "finish earlier work");
    const auto replay = capture(work, static_cast<CUstream>(stream.get()));
    const auto events = map_to_vector(indices(0, warm_ups + repeats), [&](int) { return create_event(true); });
    for (const Handle& event : events) {
      check(driver().cuGraphLaunch(replay.get(), static_cast<CUstream>(stream.get())), "launch a graph");
      record(event.get(), stream.get());
    }
    return map_to_vector(indices(warm_ups, count_of(events)),
                         [&](int end) { return microseconds_between(events[end - 1].get(), events[end].get()); });
  }

  std::function<void()> record_replay(const std::function<void(void*)>& work) const override {
    const GpuScope scope(*this);
    return [this, graph = capture(work, static_cast<CUstream>(create_stream().get()))] {
      const GpuScope launching(*this, "normrun replay");
      check(driver().cuGraphLaunch(graph.get(), nullptr), "launch a graph");
    };
  }

  std::shared_ptr<const Kernel> load(const std::string& image, const std::string& name,
                                     const KernelShape& shape) const override {
    const GpuScope scope(*this);
    return std::make_shared<DriverKernel>(context_, target_, image, name, shape);
  }

  std::unique_ptr<GemmRunner> make_gemm_runner(const Gemm& gemm, SymbolValues largest, int sms) const override {
    const GpuScope scope(*this);
    return make_cublaslt_gemm(gemm, largest, sms);
  }

  /// cuBLASLt loads a kernel at its first launch. Launching into a discarded capture loads it without running it.
  void preload(const Gemm& gemm, const std::vector<Extents>& samples, int sms) const override {
    const GpuScope scope(*this);
    const std::unique_ptr<GemmRunner> gemm_runner = make_gemm_runner(gemm, samples.front(), sms);
    const Allocation memory = allocate(gemm_scratch_bytes(gemm, samples.front()));
    std::byte* const any = memory.get();
    const Handle stream = create_stream();
    const auto launch_all = [&](void* captured) {
      for (const Extents& sizes : samples) gemm_runner->run(sizes, {any, any, any, any, any}, captured);
    };
    capture(launch_all, static_cast<CUstream>(stream.get()));
  }

  void encode(const TensorBoxes& boxes, const void* address, SymbolValues sizes, void* to) const override {
    std::array<cuuint64_t, 5> extents{};
    std::array<cuuint64_t, 5> byte_strides{};
    std::array<cuuint32_t, 5> box{};
    constexpr std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
    for (std::size_t axis = 0; axis < boxes.box.size(); ++axis) {
      extents.at(axis) = boxes.extents[axis].value(sizes);
      byte_strides.at(axis) = 2 * boxes.strides[axis].value(sizes);
      box.at(axis) = boxes.box[axis];
    }
    CUtensorMap map;
    static_assert(sizeof map == tensor_map_bytes);
    check(driver().cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, boxes.box.size(),
                                          const_cast<void*>(address), extents.data(), &byte_strides[1], box.data(),
                                          steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                          CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe a tensor to TMA");
    std::memcpy(to, &map, sizeof map);
  }

  Handle create_stream() const override {
    const GpuScope scope(*this);
    CUstream stream = nullptr;
    check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    return owned(context_, stream, driver().cuStreamDestroy);
  }

  Handle create_event(bool timed) const override {
    const GpuScope scope(*this);
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING), "create an event");
    return owned(context_, event, driver().cuEventDestroy);
  }

  bool enter(const char* label, Context context) const override {
    CUcontext current = current_context();
    const bool stays = current == context_ || (context == Context::callers && green_sms_of(current) != 0);
    if (!stays) check(driver().cuCtxPushCurrent(context_), "enter the context");
    nvtxRangePushA(label);
    return !stays;
  }

  void leave(bool entered) const noexcept override {
    nvtxRangePop();
    if (entered) driver().cuCtxPopCurrent(nullptr);
  }

  void record(void* event, void* stream) const override {
    check(driver().cuEventRecord(static_cast<CUevent>(event), static_cast<CUstream>(stream)), "record an event");
  }

  void wait(void* stream, void* event) const override {
    check(driver().cuStreamWaitEvent(static_cast<CUstream>(stream), static_cast<CUevent>(event), 0),
          "wait for an event");
  }

  double microseconds_between(void* start, void* end) const override {
    float milliseconds = 0;
    check(driver().cuEventSynchronize(static_cast<CUevent>(end)), "finish the run");
    check(driver().elapsed_time(&milliseconds, static_cast<CUevent>(start), static_cast<CUevent>(end)), "read a timer");
    return 1000.0 * milliseconds;
  }

 private:
  static CUcontext current_context() {
    CUcontext current = nullptr;
    check(driver().cuCtxGetCurrent(&current), "query the context");
    return current;
  }

  /// The SMs of the current context, if it has only a part of this GPU's; else 0.
  int green_sms_of(CUcontext current) const {
    if (current == context_ || current == nullptr || driver().cuCtxGetDevResource == nullptr) return 0;
    CUdevice device = 0;
    CUdevResource resource{};
    if (driver().cuCtxGetDevice(&device) != CUDA_SUCCESS || device != device_ ||
        driver().cuCtxGetDevResource(current, &resource, CU_DEV_RESOURCE_TYPE_SM) != CUDA_SUCCESS)
      return 0;
    const auto sms = static_cast<int>(resource.sm.smCount);
    return sms < target_.sm_count ? sms : 0;
  }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device_), "query the GPU");
    return value;
  }

  /// Memory is double data rate. A GPU that shares the host's memory may report no clock or bus width.
  int peak_bandwidth() const {
    constexpr int least = 100;
    const std::int64_t kilohertz = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
    const int word_bytes = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
    return std::max(least, static_cast<int>(2 * kilohertz * word_bytes / 1'000'000));
  }

  std::shared_ptr<CUgraphExec_st> capture(const std::function<void(void*)>& work, CUstream stream) const {
    check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "begin a capture");
    CUgraph graph = nullptr;
    try {
      work(stream);
    } catch (...) {
      if (driver().cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
      throw;
    }
    check(driver().cuStreamEndCapture(stream, &graph), "end a capture");
    const Handle graph_owner = owned(context_, graph, driver().cuGraphDestroy);
    CUgraphExec replay = nullptr;
    check(driver().cuGraphInstantiateWithFlags(&replay, graph, 0), "instantiate a graph");
    return owned(context_, replay, driver().cuGraphExecDestroy);
  }

  int ordinal_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  Target target_{};
};

}  // namespace

int count_gpus() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

std::shared_ptr<const Gpu> open_gpu(int ordinal) {
  static std::mutex mutex;
  static std::map<int, std::shared_ptr<const Gpu>> cards;
  const std::lock_guard lock(mutex);
  if (!cards.contains(ordinal)) cards.emplace(ordinal, std::make_shared<DriverGpu>(ordinal));
  return cards.at(ordinal);
}

}  // namespace normrun::cuda
