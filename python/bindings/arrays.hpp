#pragma once

#include <nanobind/nanobind.h>

namespace normrun::python {

/// Adds the functions that read and make DLPack arrays, and write tensor files.
void bind_arrays(nanobind::module_& module);

}  // namespace normrun::python
