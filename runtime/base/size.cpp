#include "base/size.hpp"

#include <algorithm>
#include <limits>

#include "base/algorithms.hpp"
#include "base/error.hpp"

namespace normrun {

Size Size::symbol(int index) {
  Size size;
  size.symbols_[0] = index;
  size.symbol_count_ = 1;
  return size;
}

std::int64_t Size::value(SymbolValues values) const {
  std::int64_t result = factor_;
  for (const int index : symbols()) result = saturating_product(result, values[index]);
  return result;
}

std::int64_t Size::nominal() const {
  std::int64_t result = factor_;
  for (std::size_t index = 0; index < symbol_count_; ++index) result = saturating_product(result, 256);
  return result;
}

std::optional<Size> Size::over(const Size& divisor) const {
  if (divisor.factor_ == 0 || factor_ % divisor.factor_ != 0) return std::nullopt;
  if (!std::ranges::includes(symbols(), divisor.symbols())) return std::nullopt;
  Size quotient(factor_ / divisor.factor_);
  std::ranges::set_difference(symbols(), divisor.symbols(), quotient.symbols_.begin());
  quotient.symbol_count_ = symbol_count_ - divisor.symbol_count_;
  return quotient;
}

Size operator*(const Size& left, const Size& right) {
  Size product(saturating_product(left.factor_, right.factor_));
  if (product.factor_ == 0) return product;
  product.symbol_count_ = left.symbol_count_ + right.symbol_count_;
  if (product.symbol_count_ > product.symbols_.size()) refuse("", "a size is a product of too many symbols");
  std::ranges::merge(left.symbols(), right.symbols(), product.symbols_.begin());
  return product;
}

std::int64_t saturating_product(std::int64_t left, std::int64_t right) {
  std::int64_t product = 0;
  return __builtin_mul_overflow(left, right, &product) ? std::numeric_limits<std::int64_t>::max() : product;
}

std::int64_t element_count(const Extents& extents) {
  std::int64_t count = 1;
  for (const std::int64_t extent : extents) count = saturating_product(count, extent);
  return count;
}

Size element_count(const Shape& shape) {
  Size count;
  for (const Size& size : shape) count = count * size;
  return count;
}

Extents evaluate(const Shape& shape, SymbolValues values) {
  return map_to_vector(shape, [&](const Size& size) { return size.value(values); });
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size());
  for (int axis = count_of(shape) - 2; axis >= 0; --axis) strides[axis] = strides[axis + 1] * shape[axis + 1];
  return strides;
}

Shape channels_last_strides(const Shape& shape) {
  if (shape.size() < 3) return contiguous_strides(shape);
  Shape stored = shape;
  std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  Shape strides = contiguous_strides(stored);
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return strides;
}

Extents contiguous_strides(const Extents& extents) {
  return evaluate(contiguous_strides(Shape(extents.begin(), extents.end())), {});
}

std::int64_t span_of(const Extents& extents, const Extents& strides) {
  if (element_count(extents) == 0) return 0;
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    span += std::min(saturating_product(extents[axis] - 1, strides[axis]), most_elements * 2);
  }
  return span;
}

}  // namespace normrun
