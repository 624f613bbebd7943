#pragma once

#include <cstdint>
#include <utility>

#include "base/dtype.hpp"

namespace normrun {

/// A float64 or an int64, held exactly. A float64 alone would round the integers past 2^53.
class Number {
 public:
  Number(double real = 0) : real_(real) {}  // NOLINT(google-explicit-constructor)
  static Number of_integer(std::int64_t integer);

  /// The nearest float64, and the nearest int64.
  double real() const { return real_; }
  std::int64_t integer() const;
  /// Whether a float64 holds the number, and whether an int64 does.
  bool is_real() const { return wide_integer_ == 0; }
  bool is_integer() const;

  Number rounded_to(DType dtype) const;
  /// A key that tells all numbers apart, -0 from 0 too, and under which a NaN equals itself.
  std::pair<std::uint64_t, std::int64_t> bits() const;

  friend bool operator==(const Number&, const Number&) = default;

 private:
  double real_;
  /// The number, if it is an integer that no float64 holds; else 0.
  std::int64_t wide_integer_ = 0;
};

Number load_number(DType dtype, const void* elements, std::int64_t index);
void store_number(DType dtype, void* elements, std::int64_t index, const Number& number);

}  // namespace normrun
