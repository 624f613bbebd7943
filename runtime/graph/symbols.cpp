#include "graph/symbols.hpp"

#include "graph/tensor_reader.hpp"

namespace normrun {
namespace {

std::vector<Dim> factors_of(const Dim& dim, const Model& model) {
  const auto* text = std::get_if<std::string>(&dim);
  return text != nullptr ? factors_of_product(*text, model) : std::vector{dim};
}

/// Sets the one unknown symbol among an axis's factors, if there is just one.
void solve(const std::vector<Dim>& factors, const GivenSize& axis, std::map<std::string, GivenSize>& given) {
  std::vector<std::string> unknown;
  std::int64_t known = 1;
  for (const Dim& factor : factors) {
    const auto* symbol = std::get_if<std::string>(&factor);
    if (symbol != nullptr && !given.contains(*symbol)) {
      unknown.push_back(*symbol);
    } else {
      known = saturating_product(known, symbol != nullptr ? given.at(*symbol).size : std::get<std::int64_t>(factor));
    }
  }
  if (unknown.size() == 1 && known != 0 && axis.size >= 0) given[unknown[0]] = {axis.size / known, axis.input};
}

}  // namespace

std::map<std::string, GivenSize> sizes_from_shapes(const Model& model, const std::map<std::string, Extents>& shapes,
                                                   std::map<std::string, GivenSize> given) {
  for (const bool takes_products : {false, true}) {
    for (const auto& [name, shape] : shapes) {
      const std::vector<Dim>& declared = *model.inputs.at(name).shape;
      for (std::size_t axis = 0; axis < shape.size() && declared.size() == shape.size(); ++axis) {
        const std::vector<Dim> factors = factors_of(declared[axis], model);
        if (takes_products || factors.size() == 1) solve(factors, {shape[axis], name}, given);
      }
    }
  }
  return given;
}

std::vector<std::string> symbols_in(const Dim& dim, const Model& model) {
  std::vector<std::string> symbols;
  for (const Dim& factor : factors_of(dim, model)) {
    if (const auto* symbol = std::get_if<std::string>(&factor)) symbols.push_back(*symbol);
  }
  return symbols;
}

std::int64_t value_of(const Dim& dim, const Model& model, const std::map<std::string, std::int64_t>& sizes) {
  return element_count(map_to_vector(factors_of(dim, model), [&](const Dim& factor) {
    const auto* symbol = std::get_if<std::string>(&factor);
    return symbol != nullptr ? sizes.at(*symbol) : std::get<std::int64_t>(factor);
  }));
}

}  // namespace normrun
