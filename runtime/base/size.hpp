#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace normrun {

/// The value of each symbol, by its index.
using SymbolValues = std::span<const std::int64_t>;
using Extents = std::vector<std::int64_t>;

constexpr std::int64_t most_elements = std::int64_t{1} << 40;
constexpr int highest_rank = 8;

/// A whole number times a product of symbols. Sizes only multiply and divide, so no sums are needed. A stride or the
/// size of a padded layout may have one more factor: such a product, divided and rounded up.
class Size {
 public:
  Size(std::int64_t factor = 1) : factor_(factor) {}  // NOLINT(google-explicit-constructor): a number is a size.
  static Size symbol(int index);

  bool is_static() const { return symbol_count_ == 0 && quotient_.divisor == 0; }
  std::int64_t factor() const { return factor_; }
  std::span<const int> symbols() const { return {symbols_.data(), symbol_count_}; }
  std::int64_t value(SymbolValues values) const;
  /// The value with every symbol taken as large: orders sizes in a way that holds for a whole range.
  std::int64_t nominal() const;

  /// The quotient, if it is whole for all values of the symbols.
  std::optional<Size> over(const Size& divisor) const;
  bool divides(const Size& multiple) const { return multiple.over(*this).has_value(); }

  /// The next multiple of `multiple`.
  Size rounded_up(std::int64_t multiple) const;

  friend Size operator*(const Size& left, const Size& right);
  friend auto operator<=>(const Size&, const Size&) = default;  // NOLINT(modernize-use-nullptr)

 private:
  /// `factor` times the symbols, over `divisor`, rounded up. There is none if `divisor` is 0.
  struct Quotient {
    std::int64_t factor = 0;
    std::int64_t divisor = 0;
    std::array<int, highest_rank> symbols{};  ///< Counted from 1, with 0 for none.

    friend auto operator<=>(const Quotient&, const Quotient&) = default;  // NOLINT(modernize-use-nullptr)
  };

  template <class ValueOf>
  std::int64_t value_with(ValueOf value_of) const;

  std::int64_t factor_;
  std::size_t symbol_count_ = 0;
  std::array<int, 10> symbols_{};
  Quotient quotient_{};
};

using Shape = std::vector<Size>;

/// Saturates instead of overflowing, so that limits can be checked on the result.
std::int64_t saturating_product(std::int64_t left, std::int64_t right);
std::int64_t element_count(const Extents& extents);
Size element_count(const Shape& shape);
Extents evaluate(const Shape& shape, SymbolValues values);

Shape contiguous_strides(const Shape& shape);
Shape channels_last_strides(const Shape& shape);
Extents contiguous_strides(const Extents& extents);
/// Elements from a tensor's first to its last, gaps included.
std::int64_t span_of(const Extents& extents, const Extents& strides);

}  // namespace normrun
