#include "arrays.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "api/plan_file.hpp"
#include "base/error.hpp"
#include "cuda/driver/gpu.hpp"
#include "dlpack_exchange.hpp"
#include "io/tensor_file.hpp"
#include "ops/lower.hpp"

namespace normrun::python {
namespace {

namespace nb = nanobind;

/// Its address, shape, strides, dtype and device, and whether it may be written.
nb::tuple view(nb::handle object) {
  nb::ndarray<> writable;
  const bool is_writable = nb::try_cast(object, writable, false);
  nb::ndarray<nb::ro> array(writable);
  if (!is_writable && !nb::try_cast(object, array, false)) refuse("", "an array could not be read through DLPack");
  const auto known = std::ranges::find(dlpack_types(), array.dtype(), [](const auto& entry) { return entry.second; });
  const std::string dtype = known != dlpack_types().end()
                                ? known->first
                                : fmt::format("DLPack type {} of {} bits", array.dtype().code, array.dtype().bits);
  const int kind = array.device_type();
  const std::string device = kind == nb::device::cuda::value || kind == nb::device::cuda_managed::value
                                 ? fmt::format("cuda:{}", array.device_id())
                             : kind == nb::device::cpu::value || kind == nb::device::cuda_host::value
                                 ? "cpu"
                                 : fmt::format("DLPack device {}", kind);
  return nb::make_tuple(reinterpret_cast<std::uintptr_t>(array.data()),
                        Extents(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                        Extents(array.stride_ptr(), array.stride_ptr() + array.ndim()), dtype, device, is_writable);
}

/// On the GPU of that number, or on the host for -1. It starts with `contents`.
nb::ndarray<nb::array_api> allocate(const Extents& shape, const Extents& strides, const std::string& dtype_name,
                                    int gpu, const nb::bytes& contents) {
  const nb::dlpack::dtype dtype = dlpack_types().at(dtype_name);
  const std::shared_ptr<const Device> device =
      gpu < 0 ? std::shared_ptr<const Device>(std::make_shared<Host>("cpu")) : cuda::open_gpu(gpu);
  const std::int64_t bytes = span_of(shape, strides) * (dtype.bits * dtype.lanes / 8);
  auto memory = std::make_unique<Allocation>(device->allocate(std::max<std::int64_t>(bytes, 1)));
  std::byte* const data = memory->get();
  device->upload(data, contents.data(), std::min<std::int64_t>(bytes, contents.size()));
  const nb::capsule owner(memory.release(), [](void* held) noexcept { delete static_cast<Allocation*>(held); });
  const std::vector<std::size_t> extents(shape.begin(), shape.end());
  return {data,
          extents.size(),
          extents.data(),
          owner,
          strides.data(),
          dtype,
          gpu < 0 ? nb::device::cpu::value : nb::device::cuda::value,
          std::max(gpu, 0)};
}

void write_tensors(const Path& file, const std::map<std::string, std::tuple<std::string, Extents, nb::bytes>>& given) {
  HostTensors tensors;
  for (const auto& [name, entry] : given) {
    const auto& [dtype, shape, bytes] = entry;
    HostTensor& tensor = tensors.try_emplace(name, find_dtype(dtype).value(), shape).first->second;
    ensure(tensor.bytes.size() == bytes.size(), "a tensor's bytes do not fit its shape");
    std::copy_n(static_cast<const std::byte*>(bytes.data()), bytes.size(), tensor.bytes.begin());
  }
  write_tensor_file(file, tensors);
}

/// For each input and output: its shape if it is an input, its innermost axis if it is packed, and whether it is
/// blocked.
std::map<std::string, std::tuple<Dims, int, bool>> describe_storage(const Source& source) {
  const auto model = Internals::model_of(source.graph);
  std::map<std::string, std::tuple<Dims, int, bool>> tensors;
  bool any_packed = false;
  for (const TensorSpecs* specs : {&model->inputs, &model->outputs}) {
    for (const auto& [name, spec] : *specs) {
      const Layout layout = (spec.updates ? model->inputs.at(*spec.updates) : spec).layout.value_or(Layout::contiguous);
      tensors[name] = {specs == &model->inputs ? *spec.shape : Dims(), -1, layout == Layout::blocked_128x4};
      any_packed = any_packed || is_packed(*spec.dtype);
    }
  }
  if (!any_packed) return tensors;
  // At fixed sizes, a symbol that is 1 would hide which axis is innermost.
  const Program program = lower_in_general(*model);
  for (const Binding& binding : program.bindings) {
    for (int axis = 0; axis < count_of(binding.shape); ++axis) {
      if (binding.strides[axis] == 1 && binding.shape[axis] != 1) std::get<int>(tensors[binding.name]) = axis;
    }
  }
  return tensors;
}

}  // namespace

void bind_arrays(nb::module_& module) {
  module.def("view", view);
  module.def("allocate", allocate);
  module.def(
      "synchronize", [](int gpu) { cuda::open_gpu(gpu)->download(nullptr, nullptr, 0); },
      nb::call_guard<nb::gil_scoped_release>());
  module.def("describe_storage", describe_storage);
  module.def("write_tensors", write_tensors);
}

}  // namespace normrun::python
