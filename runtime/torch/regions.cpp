#include "torch/regions.hpp"

#include <cstring>
#include <mutex>

#include "api/internals.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace normrun::torch {
namespace {

/// A handle has this character for each of JSON's quotation marks.
constexpr char quote_in_handle = '`';

Json contents_of(std::string_view handle) {
  std::string text(handle.substr(std::min(handle.size(), hash_length)));
  if (!handle.starts_with(hash_of(text))) refuse("normrun::region", "its handle is damaged");
  std::ranges::replace(text, quote_in_handle, '"');
  return Json::parse(text);
}

/// What a region's input must be given as.
struct Parameter {
  std::string name;
  DType dtype;
  std::size_t rank;
};

struct LoadedRegion {
  explicit LoadedRegion(std::string_view handle)
      : graph(graph_in(handle)),
        // Dynamic sizes change often, so all of them share plans.
        function(graph, {.beside_collectives = contents_of(handle).at("beside_collectives").get<bool>()}, 0) {
    const auto model = Internals::model_of(graph);
    for (const auto& [name, spec] : model->inputs) {
      if (spec.value) continue;
      if (spec.host && is_integer(*spec.dtype)) refuse(spec.place, "a region's host scalars must be floats");
      (spec.host ? scalars : tensors).push_back({name, spec.host ? DType::float64 : *spec.dtype, spec.shape->size()});
    }
    for (const auto& [name, spec] : model->outputs) {
      if (spec.updates || !contains(region_dtypes, *spec.dtype))
        refuse(spec.place, "a region's results must be new tensors of whole bytes");
    }
  }

  Graph graph;
  Function function;
  std::vector<Parameter> tensors;
  std::vector<Parameter> scalars;
};

const LoadedRegion& region_for(const char* handle) {
  static std::mutex mutex;
  // Never destroyed: at exit, the driver may be gone before the plans.
  static auto& regions = *new std::map<std::string, LoadedRegion, std::less<>>();
  const std::string_view digest(handle, strnlen(handle, hash_length));
  const std::lock_guard lock(mutex);
  const auto known = regions.find(digest);
  return known != regions.end() ? known->second : regions.try_emplace(std::string(digest), handle).first->second;
}

ArrayView checked_array(const Parameter& parameter, const TensorView& tensor, DeviceNumber device) {
  if (tensor.dtype != parameter.dtype || tensor.shape.size() != parameter.rank || tensor.device != device) {
    refuse("normrun::region, input " + quote(parameter.name), "it must be {} of rank {}, on {}",
           name_of(parameter.dtype), parameter.rank, device == host ? "the host" : "the first tensor's GPU");
  }
  return {parameter.name, tensor.data, tensor.shape, tensor.strides};
}

std::vector<ArrayView> arrays_for(const LoadedRegion& region, std::span<const TensorView> tensors,
                                  std::span<const double> sizes) {
  const std::size_t wanted = region.tensors.size() + region.scalars.size();
  if (region.tensors.empty() || tensors.size() < region.tensors.size() || tensors.size() > wanted ||
      tensors.size() + sizes.size() < wanted) {
    refuse("normrun::region", "it got {} tensors and {} sizes, for a graph with {} tensors and {} host scalars",
           tensors.size(), sizes.size(), region.tensors.size(), region.scalars.size());
  }
  if (tensors[0].device == other_device) refuse("normrun::region", "it runs only on CPUs and CUDA devices");
  std::vector<ArrayView> arrays;
  arrays.reserve(wanted);
  for (const Parameter& tensor : region.tensors)
    arrays.push_back(checked_array(tensor, tensors[arrays.size()], tensors[0].device));
  for (const Parameter& scalar : region.scalars) {
    const std::size_t index = arrays.size();
    arrays.push_back(index < tensors.size() ? checked_array(scalar, tensors[index], host)
                                            : ArrayView{scalar.name, &sizes[index - tensors.size()]});
  }
  return arrays;
}

}  // namespace

std::string handle_of(const Graph& graph, bool beside_collectives) {
  std::string text = Json{{"beside_collectives", beside_collectives}, {"graph", Json::parse(graph.to_json())}}.dump();
  if (text.find_first_of("`'\\") != std::string::npos) refuse("region", "a name in it would need escaping");
  std::ranges::replace(text, '"', quote_in_handle);
  return hash_of(text) + text;
}

Graph graph_in(std::string_view handle) { return Graph::parse(contents_of(handle).at("graph").dump(), "region"); }

Function function_for(const char* handle) { return region_for(handle).function; }

void run_region(const char* handle, std::span<const TensorView> tensors, std::span<const double> sizes,
                RegionCaller& caller) {
  const LoadedRegion& region = region_for(handle);
  const std::vector<ArrayView> arrays = arrays_for(region, tensors, sizes);
  const DeviceNumber device = tensors[0].device;
  const Function::Call call =
      region.function.prepare(arrays, device == host ? "cpu" : "cuda:" + std::to_string(device));
  std::vector<const void*> memory;
  memory.reserve(arrays.size() + call.results().size());
  for (const ArrayView& array : arrays) memory.push_back(array.data);
  for (const TensorInfo& result : call.results())
    memory.push_back(caller.allocate(result.shape, result.strides, result.dtype, device, true));
  const std::array bytes{call.plan().workspace_bytes()};
  constexpr std::array<std::int64_t, 1> stride{1};
  caller.run(call, memory, bytes[0] != 0 ? caller.allocate(bytes, stride, DType::int8, device, false) : nullptr,
             device);
}

}  // namespace normrun::torch
