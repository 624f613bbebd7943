#include "partition/island_symbols.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "graph/tensor_reader.hpp"

namespace normrun::partition {
namespace {

struct Product {
  std::int64_t number = 1;
  std::multiset<std::string> symbols;
};

Product product_of(const Json& size) {
  Product product;
  for (const Json& factor : factors_of_size(size)) {
    if (factor.is_string()) {
      product.symbols.insert(factor.get<std::string>());
    } else {
      product.number *= factor.get<std::int64_t>();
    }
  }
  return product;
}

}  // namespace

std::vector<Json> factors_of_size(const Json& size) {
  if (!size.is_string()) return {size};
  return map_to_vector(factors_of_product(size, {}), [](const Dim& factor) {
    return std::visit([](const auto& value) { return Json(value); }, factor);
  });
}

IslandSymbols::IslandSymbols(const std::vector<Json>& sizes, const Json& defaults) {
  // A call settles the axes that are one symbol first. Any other axis can then settle one more.
  std::vector<Product> products = map_to_vector(sizes, product_of);
  const auto is_plain = [](const Product& product) { return product.number == 1 && product.symbols.size() == 1; };
  std::ranges::stable_sort(products, {},
                           [&](const Product& product) { return is_plain(product) ? 0 : product.symbols.size(); });
  std::set<std::string> plain;
  for (const Product& product : products) {
    if (is_plain(product)) plain.insert(*product.symbols.begin());
    Factors rest = product.symbols;
    divide(rest);
    if (rest.empty()) continue;
    rest = product.symbols;
    if (!is_plain(product)) std::erase_if(rest, [&](const std::string& symbol) { return plain.contains(symbol); });
    declare(rest, defaults);
  }
}

void IslandSymbols::declare(const Factors& factors, const Json& defaults) {
  std::int64_t value = 1;
  for (const std::string& factor : factors) value *= defaults.at(factor).get<std::int64_t>();
  const std::string name = fmt::format("size{}", symbols_.size());
  declarations_[name] = value;
  symbols_.emplace_back(name, factors);
  std::ranges::stable_sort(symbols_, std::greater{}, [](const auto& symbol) { return symbol.second.size(); });
}

std::vector<std::string> IslandSymbols::divide(Factors& factors) const {
  std::vector<std::string> names;
  for (const auto& [name, own] : symbols_) {
    while (std::ranges::includes(factors, own)) {
      for (const std::string& factor : own) factors.erase(factors.find(factor));
      names.push_back(name);
    }
  }
  return names;
}

Json IslandSymbols::shape(const Json& model_shape, int most_unknown) const {
  return map_to_vector(model_shape, [&](const Json& size) -> Json {
    Product product = product_of(size);
    std::vector<std::string> words = divide(product.symbols);
    if (!product.symbols.empty() && --most_unknown < 0)
      refuse("", "a dynamic shape in it cannot be written in the sizes of its inputs");
    if (!product.symbols.empty()) return -1;
    if (words.empty()) return product.number;
    if (product.number != 1) words.push_back(std::to_string(product.number));
    return join(words, "*");
  });
}

}  // namespace normrun::partition
