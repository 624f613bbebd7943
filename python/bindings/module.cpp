// normrun._core: the library as the Python package needs it. _core.pyi has the types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "api/plan_file.hpp"
#include "arrays.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "calls.hpp"

namespace normrun::python {
namespace {

namespace nb = nanobind;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using Ranges = std::map<std::string, std::pair<std::int64_t, std::int64_t>>;

/// Each size is a factor, then the symbols that multiply it.
std::vector<std::pair<std::int64_t, std::vector<std::string>>> spelled_out(const Shape& shape, const Program& program) {
  return map_to_vector(shape, [&](const Size& size) {
    return std::pair(size.factor(),
                     map_to_vector(size.symbols(), [&](int symbol) { return program.symbols[symbol].name; }));
  });
}

/// The inputs and outputs at the sizes of `options`, with no device.
nb::list describe_tensors(const Graph& graph, const Options& options) {
  const auto model = Internals::model_of(graph);
  const Program program = lower(*model, options);
  nb::list tensors;
  for (const Binding& binding : program.bindings) {
    if (binding.role == Binding::Role::constant) continue;
    const bool is_input = binding.role == Binding::Role::input;
    tensors.append(nb::make_tuple(
        binding.name, is_input, name_of(binding.dtype), is_input ? *model->inputs.at(binding.name).shape : Dims{},
        spelled_out(binding.shape, program), spelled_out(binding.strides, program), binding.host,
        binding.updates ? std::optional(program.bindings[*binding.updates].name) : std::nullopt));
  }
  return tensors;
}

void bind_errors(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const nb::object type = nb::module_::import_("normrun.errors")
                                  .attr(error.kind() == ErrorKind::bad_input ? "BadInput" : "ResourceError");
      PyErr_SetObject(type.ptr(), nb::bytes(error.what()).attr("decode")("utf-8", "replace").ptr());
    }
  });
  module.attr("version") = NORMRUN_VERSION;
}

void bind_options(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def(nb::init<const Options&>())
      .def_rw("device", &Options::device)
      .def_rw("fuse", &Options::fuse)
      .def_rw("reuse", &Options::reuse)
      .def_rw("streams", &Options::streams)
      .def_rw("threads", &Options::threads)
      .def_rw("cache", &Options::cache)
      .def_rw("cache_dir", &Options::cache_dir)
      .def("set_dim",
           [](Options& options, const std::string& symbol, std::int64_t least, std::int64_t most) {
             options.dims[symbol] = {least, most};
           })
      .def("set_communicator", [](Options& options, std::uintptr_t nccl, std::uintptr_t mpi) {
        options.communicator = {std::bit_cast<void*>(nccl), mpi};
      });
}

void bind_graph(nb::module_& module) {
  nb::class_<Graph>(module, "Graph")
      .def_static("parse",
                  [](const std::string& text, const std::string& source) { return Graph::parse(text, source); })
      .def_static("load", [](const Path& file) { return open_source(file, {}).graph; })
      .def("to_json", &Graph::to_json)
      .def("save", &Graph::save)
      .def("hash", &Graph::hash)
      .def("validate", &Graph::validate)
      .def("tensors", describe_tensors)
      .def("grad", [](const Graph& graph, const std::vector<std::string>& of, const std::vector<std::string>& wrt,
                      bool backward_only, int optimizer, const std::vector<double>& numbers) {
        return graph.grad(of, wrt,
                          {backward_only, Optimizer{optimizer}, numbers.at(0), numbers.at(1), numbers.at(2),
                           numbers.at(3), numbers.at(4), numbers.at(5)});
      });
}

void bind_plan(nb::module_& module) {
  nb::class_<Plan>(module, "Plan")
      .def_static("compile", &Plan::compile, Unlocked())
      .def_static("load", &Plan::load, Unlocked())
      .def("save", &Plan::save)
      .def("device", &Plan::device)
      .def("describe", &Plan::describe)
      .def("workspace_bytes", &Plan::workspace_bytes)
      .def("graph", [](const Plan& plan) { return Internals::state_of(plan).graph; })
      .def("options", [](const Plan& plan) { return Internals::state_of(plan).options; })
      .def("ranges", [](const Plan& plan) {
        Ranges ranges;
        for (const Symbol& symbol : Internals::state_of(plan).program().symbols)
          ranges[symbol.name] = {symbol.least, symbol.most};
        return ranges;
      });
}

}  // namespace
}  // namespace normrun::python

NB_MODULE(_core, module) {  // NOLINT
  using namespace normrun::python;
  // Plans that programs keep until they exit are no leaks.
  nanobind::set_leak_warnings(false);
  bind_errors(module);
  bind_options(module);
  bind_graph(module);
  bind_plan(module);
  bind_arrays(module);
  bind_calls(module);
}
