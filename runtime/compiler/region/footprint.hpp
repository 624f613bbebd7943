#pragma once

#include "compiler/region/region.hpp"

namespace normrun {

/// The elements of a buffer that one access of a region may touch.
struct Footprint {
  const Shape& extents;
  const Access& access;
};

/// Whether two footprints in one buffer surely share no element, at any sizes in the program's ranges.
bool are_disjoint(const Footprint& first, const Footprint& second, const Program& program);

/// Whether a region reads an element of `written`'s buffer that `written` may touch. Loads with the very same access
/// are left out with `but_for_same`.
bool reads_any_of(const Region& region, const Footprint& written, const Program& program, bool but_for_same = false);

}  // namespace normrun
