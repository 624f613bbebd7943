// The way from Inductor's Python code to a region. Through PyTorch's dispatcher it would take longer than the launch.

#include "regions.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "dlpack_exchange.hpp"
#include "torch/region_operator.hpp"
#include "torch/regions.hpp"

namespace normrun::python {
namespace {

namespace nb = nanobind;

/// Takes the arguments of the operator normrun::region, and gives its results.
class DirectRegions {
 public:
  /// `exchange` is the capsule of PyTorch's DLPack interface. `empty_on_host` and `empty_on_gpu` take a shape, strides
  /// and a dtype of the module `pytorch`. While `profiler` records, calls go through `op`, so that it sees them.
  DirectRegions(nb::capsule exchange, const nb::module_& pytorch, nb::object empty_on_host, nb::object empty_on_gpu,
                nb::object profiler, nb::object op)
      : exchange_(std::move(exchange)),
        interface_(*static_cast<const ExchangeInterface*>(exchange_.data())),
        empty_on_host_(std::move(empty_on_host)),
        empty_on_gpu_(std::move(empty_on_gpu)),
        profiler_(std::move(profiler)),
        op_(std::move(op)) {
    for (const DType dtype : torch::region_dtypes) {
      const std::string name(name_of(dtype));
      dtypes_.push_back({dtype, dlpack_types().at(name), pytorch.attr(name.c_str())});
    }
  }

  nb::object call(const nb::str& handle, const nb::list& tensors, const nb::list& sizes) const {
    if (profiler_.attr(is_recording_).is(Py_True)) return op_(handle, tensors, sizes);
    std::vector<torch::TensorView> views;
    views.reserve(tensors.size());
    for (const nb::handle tensor : tensors) views.push_back(view_of(tensor));
    std::vector<double> numbers;
    for (const nb::handle size : sizes) numbers.push_back(nb::cast<double>(size));
    Caller caller(*this);
    torch::run_region(handle.c_str(), views, numbers, caller);
    return caller.results;
  }

 private:
  struct KnownDType {
    DType own;
    nb::dlpack::dtype in_dlpack;
    nb::object in_pytorch;
  };

  class Caller final : public torch::RegionCaller {
   public:
    explicit Caller(const DirectRegions& regions) : regions_(regions) {}

    void* allocate(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides, DType dtype,
                   torch::DeviceNumber device, bool is_result) override {
      // Inductor's code has made the tensors' GPU the current one.
      const nb::object& empty = device == torch::host ? regions_.empty_on_host_ : regions_.empty_on_gpu_;
      latest_ = empty(as_tuple(shape), as_tuple(strides),
                      std::ranges::find(regions_.dtypes_, dtype, &KnownDType::own)->in_pytorch);
      if (is_result) results.append(latest_);
      const torch::TensorView view = regions_.view_of(latest_);
      ensure(view.device == device, "PyTorch's current GPU is not that of a region's tensors");
      return const_cast<void*>(view.data);
    }

    void run(const Function::Call& call, std::span<const void* const> memory, void* workspace,
             torch::DeviceNumber device) override {
      void* stream = nullptr;
      std::optional<nb::gil_scoped_release> unlocked;
      if (device == torch::host) {
        unlocked.emplace();
      } else if (regions_.interface_.current_stream(nb::device::cuda::value, device, &stream) != 0) {
        throw nb::python_error();
      }
      call.run(memory, stream, workspace);
    }

    nb::list results;

   private:
    static nb::object as_tuple(std::span<const std::int64_t> numbers) {
      nb::object tuple = nb::steal(PyTuple_New(std::ssize(numbers)));
      for (Py_ssize_t index = 0; index < std::ssize(numbers); ++index)
        PyTuple_SetItem(tuple.ptr(), index, PyLong_FromLongLong(numbers[index]));
      return tuple;
    }

    const DirectRegions& regions_;
    /// Keeps the workspace alive.
    nb::object latest_;
  };

  torch::TensorView view_of(nb::handle tensor) const {
    nb::dlpack::dltensor array;
    if (interface_.view(tensor.ptr(), &array) != 0) throw nb::python_error();
    const auto dtype = std::ranges::find(dtypes_, array.dtype, &KnownDType::in_dlpack);
    const auto [kind, number] = array.device;
    const bool is_on_host = kind == nb::device::cpu::value || kind == nb::device::cuda_host::value;
    const torch::DeviceNumber off_gpu = is_on_host ? torch::host : torch::other_device;
    return {static_cast<const std::byte*>(array.data) + array.byte_offset,
            {array.shape, static_cast<std::size_t>(array.ndim)},
            {array.strides, static_cast<std::size_t>(array.ndim)},
            dtype != dtypes_.end() ? std::optional(dtype->own) : std::nullopt,
            kind == nb::device::cuda::value ? number : off_gpu};
  }

  nb::capsule exchange_;
  const ExchangeInterface& interface_;
  nb::object empty_on_host_;
  nb::object empty_on_gpu_;
  nb::object profiler_;
  nb::str is_recording_{"_is_profiler_enabled"};
  nb::object op_;
  std::vector<KnownDType> dtypes_;
};

}  // namespace

void bind_regions(nb::module_& module) {
  module.attr("region_schemas") = torch::region_schemas;
  module.def("implement_region_operator", torch::implement_region_operator)
      .def("region_handle", torch::handle_of)
      .def("region_graph", torch::graph_in);
  nb::class_<DirectRegions>(module, "DirectRegions")
      .def(nb::init<nb::capsule, const nb::module_&, nb::object, nb::object, nb::object, nb::object>())
      .def("call", &DirectRegions::call);
}

}  // namespace normrun::python
