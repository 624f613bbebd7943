// The core's partitioner, for the PyTorch and ONNX front ends.

#include "partition.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "torch/choose_regions.hpp"
#include "torch/inductor_cost.hpp"

namespace normrun::python {
namespace {

std::pair<std::string, std::map<std::string, int>> text_and_ports(const partition::IslandGraph& graph) {
  return {graph.document.dump(), graph.ports};
}

/// With `takes_all`, a region is taken even where Inductor is expected to be faster.
std::vector<torch::RegionDecision> choose_regions(const partition::ForeignGraph& graph, const Options& options,
                                                  bool takes_all) {
  return torch::choose_regions(graph, options, takes_all ? nullptr : torch::why_inductor_wins);
}

}  // namespace

void bind_partition(nanobind::module_& module) {
  namespace nb = nanobind;
  using partition::ForeignGraph;
  using partition::Island;
  using torch::RegionDecision;
  nb::class_<Island>(module, "Island")
      .def_ro("group", &Island::group)
      .def_ro("ops", &Island::ops)
      .def_ro("outputs", &Island::outputs);
  nb::class_<RegionDecision>(module, "RegionDecision")
      .def_prop_ro("island", [](const RegionDecision& region) { return region.island; })
      .def_prop_ro("reason", [](const RegionDecision& region) { return region.reason; })
      .def_ro("handle", &RegionDecision::handle)
      .def_prop_ro("graph", [](const RegionDecision& region) {
        return region.graph ? std::optional(text_and_ports(*region.graph)) : std::nullopt;
      });
  nb::class_<ForeignGraph>(module, "ForeignGraph")
      .def("__init__",
           [](ForeignGraph* graph, const std::string& text) {
             new (graph) ForeignGraph(partition::read_foreign_graph(Json::parse(text)));
           })
      .def("refusal", [](const ForeignGraph& graph, int op) { return graph.ops.at(op).refusal; })
      .def("is_reduction",
           [](const ForeignGraph& graph, int op) { return graph.ops.at(op).kind == partition::OpKind::reduction; })
      .def("islands", partition::find_norms)
      .def("choose_regions", choose_regions, nb::call_guard<nb::gil_scoped_release>())
      .def("as_one_graph", [](const ForeignGraph& graph, const partition::Ops& ops, int output) {
        return text_and_ports(graph_of(graph, {ops, ops, graph.inputs_of(ops), {output}}));
      });
}

}  // namespace normrun::python
