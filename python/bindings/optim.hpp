#pragma once

#include <nanobind/nanobind.h>

namespace normrun::python {

void bind_optim(nanobind::module_& module);

}  // namespace normrun::python
