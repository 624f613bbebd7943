#pragma once

#include <set>

#include "base/json.hpp"

namespace normrun::partition {

/// The symbols of an island's graph. A call gives only its inputs' shapes, which may hold the model's symbols as
/// products alone, such as batch * tokens. Such a product becomes one symbol.
class IslandSymbols {
 public:
  /// `sizes` are those of the inputs' axes, and `defaults` has the value of each of the model's symbols.
  IslandSymbols(const std::vector<Json>& sizes, const Json& defaults);

  /// The graph's "symbols".
  const Json& declarations() const { return declarations_; }
  /// A shape of the model's, in these symbols. Up to `most_unknown` sizes that the inputs do not give become -1.
  Json shape(const Json& model_shape, int most_unknown) const;

 private:
  using Factors = std::multiset<std::string>;

  /// Takes the symbols that divide `factors` out of them, and returns their names.
  std::vector<std::string> divide(Factors& factors) const;
  void declare(const Factors& factors, const Json& defaults);

  Json declarations_ = Json::object();
  /// Each symbol's name with the factors that it stands for, the largest products first.
  std::vector<std::pair<std::string, Factors>> symbols_;
};

/// The factors of a size such as "batch*6", as numbers and names.
std::vector<Json> factors_of_size(const Json& size);

}  // namespace normrun::partition
