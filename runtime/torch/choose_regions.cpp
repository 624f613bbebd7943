#include "torch/choose_regions.hpp"

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "torch/regions.hpp"

namespace normrun::torch {
namespace {

Extents dense_strides(const partition::ForeignTensor& tensor) {
  Extents strides(tensor.order.size());
  std::int64_t stride = 1;
  for (const int axis : reversed(tensor.order)) strides[axis] = std::exchange(stride, stride * (*tensor.shape)[axis]);
  return strides;
}

/// Prepares the call that the traced model will make, so that it finds its plan.
void compile_for_trace(const partition::ForeignGraph& graph, const RegionDecision& region, const std::string& device) {
  std::vector<ArrayView> arrays;
  std::vector<Extents> strides;
  strides.reserve(region.graph->ports.size());
  for (const auto& [name, id] : region.graph->ports) {
    const partition::ForeignTensor& tensor = graph.tensors[id];
    if (!region.graph->document.at("inputs").contains(name)) continue;
    arrays.push_back(tensor.shape ? ArrayView{name, nullptr, *tensor.shape, strides.emplace_back(dense_strides(tensor))}
                                  : ArrayView{name});
  }
  function_for(region.handle.c_str()).prepare(arrays, device);
}

}  // namespace

std::vector<RegionDecision> choose_regions(const partition::ForeignGraph& graph, const Options& options,
                                           const partition::Objection& objection) {
  std::vector<RegionDecision> regions;
  for (partition::Decision& decision : choose_islands(graph, options, objection))
    regions.push_back({std::move(decision)});

  // By handle and device.
  std::map<std::pair<std::string, std::string>, std::vector<RegionDecision*>> equals;
  for (RegionDecision& region : regions) {
    if (!region.reason.empty()) continue;
    region.handle = handle_of(Graph::parse(region.graph->document.dump(), "region"), options.beside_collectives);
    equals[{region.handle, graph.ops[*region.island.group.begin()].device}].push_back(&region);
  }
  const auto keys = keys_of(equals);
  parallel_for(options.arch.empty() ? count_of(keys) : 0, 1, [&](std::int64_t index, std::int64_t /*end*/) {
    const std::vector<RegionDecision*>& same = equals.at(keys[index]);
    try {
      compile_for_trace(graph, *same[0], keys[index].second);
    } catch (const Error& error) {
      for (RegionDecision* region : same) {
        region->reason = error.what();
        region->handle.clear();
      }
    }
  });
  return regions;
}

}  // namespace normrun::torch
