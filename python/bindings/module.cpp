// normrun._core: the library as the Python package needs it. _core.pyi has the types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/plan_file.hpp"
#include "arrays.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/python_packages.hpp"
#include "calls.hpp"
#include "log.hpp"
#include "ops/lower.hpp"
#include "optim.hpp"
#include "partition.hpp"
#include "ranks.hpp"
#include "regions.hpp"

namespace normrun::python {
namespace {

namespace nb = nanobind;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;
/// For each array: its name, its shape and its strides.
using Layouts = std::vector<std::tuple<std::string, Extents, Extents>>;

/// The inputs and outputs, with no device: each one's name, whether it is an input, its dtype, whether it is a host
/// scalar, and the input that it updates.
nb::list describe_tensors(const Source& source) {
  check_options(source.options);
  const Program program = lower(*Internals::model_of(source.graph), source.options);
  nb::list tensors;
  for (const Binding& binding : program.bindings) {
    if (binding.role == Binding::Role::constant) continue;
    tensors.append(
        nb::make_tuple(binding.name, binding.role == Binding::Role::input, name_of(binding.dtype), binding.host,
                       binding.updates ? std::optional(program.bindings[*binding.updates].name) : std::nullopt));
  }
  return tensors;
}

Function::Call prepare(const Function& function, const Layouts& layouts, const std::string& device) {
  const auto view = [](const auto& layout) {
    return ArrayView{std::get<0>(layout), nullptr, std::get<1>(layout), std::get<2>(layout)};
  };
  return function.prepare(map_to_vector(layouts, view), device);
}

/// Each output's shape and strides for tracing, where a size is a factor and the symbols that multiply it. Then the
/// symbols that are built into those as numbers, since the graph's shapes do not fit at every size.
nb::tuple symbolic_outputs(const Source& source) {
  const Program program = lower_in_general(*Internals::model_of(source.graph));
  const auto spelled_out = [&](const Shape& shape) {
    return map_to_vector(shape, [&](const Size& size) {
      return std::pair(size.factor(),
                       map_to_vector(size.symbols(), [&](int symbol) { return program.symbols[symbol].name; }));
    });
  };
  nb::dict outputs;
  for (const Binding& binding : program.bindings) {
    if (binding.role == Binding::Role::output)
      outputs[nb::cast(binding.name)] = std::pair(spelled_out(binding.shape), spelled_out(binding.strides));
  }
  nb::list fixed;
  for (const Symbol& symbol : program.symbols) {
    if (!symbol.is_free) fixed.append(symbol.name);
  }
  return nb::make_tuple(outputs, fixed);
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
  module.def("set_python_path", [](const std::vector<Path>& folders) {
    set_python_path(map_to_vector(folders, [](const Path& folder) { return folder.string(); }));
  });
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("arch", &Options::arch)
      .def_rw("beside_collectives", &Options::beside_collectives)
      .def_rw("fuse", &Options::fuse)
      .def_rw("reuse", &Options::reuse)
      .def_rw("streams", &Options::streams)
      .def_rw("threads", &Options::threads)
      .def_rw("cache", &Options::cache)
      .def_rw("cache_dir", &Options::cache_dir)
      .def_rw("tune", &Options::tune)
      .def_rw("sms", &Options::sms)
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
      .def("define", &Graph::define)
      .def("expanded", &Graph::expanded)
      .def("grad", [](const Graph& graph, const std::vector<std::string>& of, const std::vector<std::string>& wrt,
                      bool backward_only, int optimizer, const std::vector<double>& numbers) {
        return graph.grad(of, wrt,
                          {backward_only, Optimizer{optimizer}, numbers.at(0), numbers.at(1), numbers.at(2),
                           numbers.at(3), numbers.at(4), numbers.at(5), numbers.at(6)});
      });
}

void bind_plan(nb::module_& module) {
  module.def("read_source", [](const Path& file) {
    const std::string bytes = read_source(file);
    return nb::bytes(bytes.data(), bytes.size());
  });
  nb::class_<Source>(module, "Source")
      .def("__init__",
           [](Source* source, const nb::bytes& bytes, const std::string& name, const Options& options) {
             new (source) Source(parse_source({bytes.c_str(), bytes.size()}, name, options));
           })
      .def("tensors", describe_tensors)
      .def("symbolic_outputs", symbolic_outputs)
      .def("with_called_files",
           [](const Source& source) {
             return Internals::called_files_of(source.graph).empty() ? "" : source.graph.to_json();
           })
      .def("join_ranks",
           [](Source& source, nb::callable exchange, std::string group, int count, int gpu) {
             source.overrides.joined = ranks_through(std::move(exchange), std::move(group), count, gpu);
             source.options.streams = 1;
           })
      .def("function", [](Source source, int exact_sizes, bool beside_collectives) {
        source.options.beside_collectives = beside_collectives;
        return Internals::function_of(std::move(source), exact_sizes);
      });
  nb::class_<Function>(module, "Function")
      .def("prepare", prepare, Unlocked())
      .def("default_plan", Internals::default_plan, Unlocked());
  nb::class_<Function::Call>(module, "PreparedCall")
      .def("plan", &Function::Call::plan, nb::rv_policy::copy)
      .def("layout", [](const Function::Call& call, const std::string& name) {
        TensorInfo info = call.tensor(name);
        return std::pair(std::move(info.shape), std::move(info.strides));
      });
  nb::class_<Plan>(module, "Plan")
      .def("save", &Plan::save)
      .def("device", &Plan::device)
      .def("describe", &Plan::describe)
      .def("workspace_bytes", &Plan::workspace_bytes);
}

}  // namespace
}  // namespace normrun::python

NB_MODULE(_core, module) {  // NOLINT
  using namespace normrun::python;
  // Plans that programs keep until they exit are no leaks.
  nanobind::set_leak_warnings(false);
  bind_errors(module);
  bind_log(module);
  bind_options(module);
  bind_graph(module);
  bind_plan(module);
  bind_arrays(module);
  bind_calls(module);
  bind_optim(module);
  bind_partition(module);
  bind_regions(module);
}
