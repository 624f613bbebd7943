// The regions that PyTorch's compiled code calls: how they are named, found and run.
#pragma once

#include <normrun/function.hpp>

namespace normrun::torch {

/// A handle is the string by which compiled code names a region: a digest, and then the region itself. A call reads
/// only the digest. The rest serves a process that meets the region for the first time, in Inductor's cache or in a
/// package, where no file of ours could follow it. A handle needs no escaping in Python or in C++.
std::string handle_of(const Graph& graph, bool beside_collectives);
Graph graph_in(std::string_view handle);
/// The process keeps one function for each region.
Function function_for(const char* handle);

/// A GPU's number, or one of these two.
using DeviceNumber = int;
constexpr DeviceNumber host = -1;
constexpr DeviceNumber other_device = -2;

/// The dtypes that a region's tensors may have.
inline constexpr std::array region_dtypes{DType::float16,       DType::bfloat16,    DType::float32, DType::float64,
                                          DType::float8_e4m3fn, DType::float8_e5m2, DType::boolean, DType::int8,
                                          DType::int32,         DType::int64};

struct TensorView {
  const void* data;
  std::span<const std::int64_t> shape;
  std::span<const std::int64_t> strides;
  /// Nothing unless it is one of `region_dtypes`.
  std::optional<DType> dtype;
  DeviceNumber device;
};

/// The services of PyTorch that a region's run needs.
class RegionCaller {
 public:
  virtual ~RegionCaller() = default;

  /// Makes a tensor that lives at least until the run is queued, and returns its address. The region's results come
  /// first, in the order of their names. A last one that is no result is the workspace.
  virtual void* allocate(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides, DType dtype,
                         DeviceNumber device, bool is_result) = 0;
  /// Runs the call on PyTorch's current stream.
  virtual void run(const Function::Call& call, std::span<const void* const> memory, void* workspace,
                   DeviceNumber device) = 0;
};

/// `tensors` has the graph's tensors in the order of their names. Its host scalars follow in that order too: the first
/// ones as float64 tensors on the host, and the rest in `sizes`. Further sizes are ignored.
void run_region(const char* handle, std::span<const TensorView> tensors, std::span<const double> sizes,
                RegionCaller& caller);

}  // namespace normrun::torch
