#pragma once

#include "base/size.hpp"
#include "graph/model.hpp"

namespace normrun {

/// The size that an input's shape gives a symbol.
struct GivenSize {
  std::int64_t size;
  std::string input;
};

/// The sizes that these shapes of inputs give to symbols. The first input to name a symbol sets it. An axis that is a
/// product, such as "batch*6", sets a symbol only if it has no other unknown one. The caller checks that the shapes
/// fit. A negative size says nothing. The result begins as `given`.
std::map<std::string, GivenSize> sizes_from_shapes(const Model& model, const std::map<std::string, Extents>& shapes,
                                                   std::map<std::string, GivenSize> given = {});

/// The symbols in one size of a shape: none for a number, and maybe several for a product.
std::vector<std::string> symbols_in(const Dim& dim, const Model& model);

/// One size of a shape, at these sizes of the symbols.
std::int64_t value_of(const Dim& dim, const Model& model, const std::map<std::string, std::int64_t>& sizes);

}  // namespace normrun
