#pragma once

#include <set>

#include "api/plan_file.hpp"
#include "graph/symbols.hpp"

namespace normrun {

/// The shape and the strides, in elements, of an array that a caller brings. Empty strides are the graph's own.
struct ArrayLayout {
  Extents shape;
  Extents strides;
};
using ArrayLayouts = std::map<std::string, ArrayLayout>;

/// The layouts of the arrays that tell theirs. Refuses a list that lacks an input, or has a name that takes no array.
ArrayLayouts checked_layouts(const Model& model, std::span<const ArrayView> arrays);
/// The sizes that the inputs among these arrays give to symbols.
std::map<std::string, GivenSize> given_sizes(const Model& model, const ArrayLayouts& arrays);

/// A graph made to fit the arrays of one call.
struct Specialization {
  Source source;
  /// Of each symbol, in this call.
  std::map<std::string, std::int64_t> sizes;
  /// Calls with one key can share a plan. It is empty where the source needed no change.
  std::string key;
};

/// A size outside its symbol's range gets a range of its own, unless the caller has asked for that range. An output
/// keeps the layout that the graph gives it, unless it has an array too.
Specialization specialize(const Source& source, const ArrayLayouts& arrays);

}  // namespace normrun
