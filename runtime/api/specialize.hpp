#pragma once

#include <set>

#include "api/plan_file.hpp"

namespace normrun {

/// The shape and the strides, in elements, of an array that a caller brings.
struct ArrayLayout {
  Extents shape;
  Extents strides;
};

/// A graph made to fit the arrays of one call.
struct Specialization {
  Source source;
  /// Of each symbol, in this call.
  std::map<std::string, std::int64_t> sizes;
  /// Calls with one key can share a plan. It is empty where the source needed no change.
  std::string key;
};

/// Takes an array for each input that is not a host scalar. A size outside its symbol's range gets a range of its
/// own, unless the caller has asked for that range. An output keeps the layout that the graph gives it, unless it has
/// an array too, which must have its shape.
Specialization specialize(const Source& source, const std::map<std::string, ArrayLayout>& inputs);

}  // namespace normrun
