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

template <class ValueOf>
std::int64_t Size::value_with(ValueOf value_of) const {
  std::int64_t result = factor_;
  for (const int index : symbols()) result = saturating_product(result, value_of(index));
  if (quotient_.divisor == 0) return result;
  std::int64_t dividend = quotient_.factor;
  for (const int number : quotient_.symbols)
    dividend = saturating_product(dividend, number != 0 ? value_of(number - 1) : 1);
  return saturating_product(result, dividend / quotient_.divisor + (dividend % quotient_.divisor != 0 ? 1 : 0));
}

std::int64_t Size::value(SymbolValues values) const {
  return value_with([&](int index) { return values[index]; });
}

std::int64_t Size::nominal() const {
  return value_with([](int /*index*/) { return 256; });
}

Size Size::rounded_up(std::int64_t multiple) const {
  if (factor_ % multiple == 0) return *this;
  if (is_static()) return saturating_product(factor_ / multiple + 1, multiple);
  if (quotient_.divisor != 0 || symbol_count_ > quotient_.symbols.size())
    refuse("", "a size is a product of too many symbols");
  Size rounded(multiple);
  rounded.quotient_ = {factor_, multiple};
  std::ranges::transform(symbols(), rounded.quotient_.symbols.begin(), [](int index) { return index + 1; });
  return rounded;
}

std::optional<Size> Size::over(const Size& divisor) const {
  if (divisor.factor_ == 0 || factor_ % divisor.factor_ != 0) return std::nullopt;
  if (!std::ranges::includes(symbols(), divisor.symbols())) return std::nullopt;
  if (factor_ == 0) return 0;
  if (divisor.quotient_.divisor != 0 && divisor.quotient_ != quotient_) return std::nullopt;
  Size quotient(factor_ / divisor.factor_);
  if (divisor.quotient_.divisor == 0) quotient.quotient_ = quotient_;
  std::ranges::set_difference(symbols(), divisor.symbols(), quotient.symbols_.begin());
  quotient.symbol_count_ = symbol_count_ - divisor.symbol_count_;
  return quotient;
}

Size operator*(const Size& left, const Size& right) {
  Size product(saturating_product(left.factor_, right.factor_));
  if (product.factor_ == 0) return product;
  ensure(left.quotient_.divisor == 0 || right.quotient_.divisor == 0, "two rounded sizes were multiplied");
  product.quotient_ = left.quotient_.divisor != 0 ? left.quotient_ : right.quotient_;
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
