#pragma once

#include <nanobind/nanobind.h>

namespace normrun::python {

/// Starts to queue the library's log, and adds `take_log`, which empties the queue.
void bind_log(nanobind::module_& module);

}  // namespace normrun::python
