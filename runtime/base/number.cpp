#include "base/number.hpp"

#include <bit>
#include <cmath>

namespace normrun {

Number Number::of_integer(std::int64_t integer) {
  Number number(static_cast<double>(integer));
  if (!number.is_integer() || number.integer() != integer) number.wide_integer_ = integer;
  return number;
}

std::int64_t Number::integer() const {
  std::int64_t integer = wide_integer_;
  if (is_real()) store_element(DType::int64, &integer, 0, real_);
  return integer;
}

bool Number::is_integer() const {
  return !is_real() || (real_ == std::trunc(real_) && real_ >= -0x1p63 && real_ < 0x1p63);
}

Number Number::rounded_to(DType dtype) const {
  if (dtype == DType::int64) return of_integer(integer());
  // Going through float64 would round twice.
  return dtype == DType::float32 && !is_real() ? static_cast<float>(wide_integer_) : round_to(dtype, real_);
}

std::pair<std::uint64_t, std::int64_t> Number::bits() const {
  return {std::bit_cast<std::uint64_t>(real_), wide_integer_};
}

Number load_number(DType dtype, const void* elements, std::int64_t index) {
  if (dtype != DType::int64) return load_element(dtype, elements, index);
  std::int64_t integer = 0;
  copy_element(dtype, &integer, 0, elements, index);
  return Number::of_integer(integer);
}

void store_number(DType dtype, void* elements, std::int64_t index, const Number& number) {
  if (dtype != DType::int64)
    return store_element(dtype, elements, index, (number.is_real() ? number : number.rounded_to(dtype)).real());
  const std::int64_t integer = number.integer();
  copy_element(dtype, elements, index, &integer, 0);
}

}  // namespace normrun
