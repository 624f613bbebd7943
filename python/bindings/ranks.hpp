#pragma once

#include <nanobind/nanobind.h>

#include "ranks/ranks.hpp"

namespace normrun::python {

/// Ranks that are reached through a Python function, `exchange(group, gathers, own, result)`. It gets two DLPack arrays
/// on the GPU of that number, or on the host for -1. It is kept for good, so that no plan needs the GIL to be
/// destroyed.
std::shared_ptr<const Ranks> ranks_through(nanobind::callable exchange, std::string group, int count, int gpu);

}  // namespace normrun::python
