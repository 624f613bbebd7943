#include "optim.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "optim/gradient_norm.hpp"
#include "optim/update.hpp"

namespace normrun::python {
namespace {

namespace nb = nanobind;
using optim::TensorLists;
using Address = std::uintptr_t;

const void* memory_at(Address address) { return std::bit_cast<const void*>(address); }

void make_lists(TensorLists* lists, const std::string& device, Address stream, Address spare, const std::string& dtype,
                const std::vector<std::int64_t>& lengths, const std::map<std::string, std::vector<Address>>& tensors) {
  new (lists) TensorLists{
      device, std::bit_cast<void*>(stream), std::bit_cast<void*>(spare), find_dtype(dtype).value(), lengths, {}};
  for (const auto& [role, addresses] : tensors) lists->tensors[role] = map_to_vector(addresses, memory_at);
}

void update_lists(const TensorLists& lists, bool is_adamw, const std::map<std::string, double>& numbers,
                  const std::map<std::string, Address>& scalars, Address scratch) {
  optim::UpdateSettings settings{is_adamw ? Optimizer::adamw : Optimizer::sgd, numbers, {}};
  for (const auto& [name, address] : scalars) settings.scalars[name] = memory_at(address);
  optim::update(lists, settings, std::bit_cast<double*>(scratch));
}

}  // namespace

void bind_optim(nb::module_& module) {
  module.attr("SPARE_BYTES") = optim::spare_bytes;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<TensorLists>(module, "TensorLists")
      .def("__init__", make_lists)
      .def("count_partials", optim::count_partials)
      .def(
          "sum_squares",
          [](const TensorLists& lists, Address partials) {
            optim::sum_squares(lists, std::bit_cast<double*>(partials));
          },
          unlocked)
      .def("count_scratch", optim::count_scratch)
      .def("update", update_lists, unlocked);
}

}  // namespace normrun::python
