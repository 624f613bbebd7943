#pragma once

#include <nanobind/nanobind.h>

namespace normrun::python {

/// Adds the classes that take a call from its arrays to its results.
void bind_calls(nanobind::module_& module);

}  // namespace normrun::python
