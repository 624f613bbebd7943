#include "base/dtype.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/algorithms.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

struct Traits {
  DType dtype;
  int bytes;
  std::array<std::string_view, 4> spellings;
};

constexpr std::array<Traits, 9> traits{{
    {DType::float16, 2, {"float16", "half", "fp16", "f16"}},
    {DType::bfloat16, 2, {"bfloat16", "bf16"}},
    {DType::float32, 4, {"float32", "float", "fp32", "f32"}},
    {DType::float64, 8, {"float64", "double", "fp64", "f64"}},
    {DType::float8_e4m3fn, 1, {"float8_e4m3fn"}},
    {DType::float8_e5m2, 1, {"float8_e5m2"}},
    {DType::boolean, 1, {"bool"}},
    {DType::int32, 4, {"int32"}},
    {DType::int64, 8, {"int64"}},
}};

constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(1023 + exponent) << 52);
}

/// A float narrower than float32. `Overflow` is the code given to values past the largest finite one.
template <class Code, int FractionBits, unsigned Largest, unsigned Overflow>
struct SmallFloat {
  static constexpr int sign_bit = 8 * sizeof(Code) - 1;
  static constexpr int bias = (1 << (sign_bit - FractionBits - 1)) - 1;
  static constexpr int dropped_bits = 52 - FractionBits;
  static constexpr unsigned not_a_number = (1U << sign_bit) - 1;
  static constexpr std::uint64_t rebias = static_cast<std::uint64_t>(1023 - bias) << 52;
  static constexpr double smallest = power_of_two(1 - bias - FractionBits);

  static Code encode(double value) {
    const double size = std::fabs(value);
    std::uint64_t code = not_a_number;
    if (size < power_of_two(1 - bias)) {
      code = static_cast<std::uint64_t>(std::nearbyint(size / smallest));
    } else if (!std::isnan(size)) {
      const std::uint64_t bits = std::bit_cast<std::uint64_t>(size) - rebias;
      code = (bits + (1ULL << (dropped_bits - 1)) - 1 + (bits >> dropped_bits & 1)) >> dropped_bits;
      if (code > Largest) code = Overflow;
    }
    return static_cast<Code>(code | (std::signbit(value) ? 1U << sign_bit : 0));
  }

  static double decode(Code bits) {
    const std::uint64_t code = bits & not_a_number;
    auto size = std::bit_cast<double>((code << dropped_bits) + rebias);
    if (code < 1U << FractionBits) size = static_cast<double>(code) * smallest;
    if (code > Largest) size = code == Largest + 1 ? HUGE_VAL : std::nan("");
    // float8_e4m3fn has no infinity: its one code past the largest is NaN.
    if (code == not_a_number) size = std::nan("");
    return std::copysign(size, bits >> sign_bit ? -1.0 : 1.0);
  }
};

using Float16 = SmallFloat<std::uint16_t, 10, 0x7bff, 0x7c00>;
using BFloat16 = SmallFloat<std::uint16_t, 7, 0x7f7f, 0x7f80>;
using Float8E4M3 = SmallFloat<std::uint8_t, 3, 0x7e, 0x7e>;
using Float8E5M2 = SmallFloat<std::uint8_t, 2, 0x7b, 0x7b>;

template <class Element>
Element read(const void* elements, std::int64_t index) {
  Element element{};
  std::memcpy(&element, static_cast<const std::byte*>(elements) + index * sizeof(Element), sizeof(Element));
  return element;
}

template <class Element>
void write(void* elements, std::int64_t index, Element element) {
  std::memcpy(static_cast<std::byte*>(elements) + index * sizeof(Element), &element, sizeof(Element));
}

template <class Integer>
Integer saturated(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return std::isnan(value) ? 0 : static_cast<Integer>(std::nearbyint(value));
}

}  // namespace

std::string name_of(DType dtype) { return std::string(traits.at(static_cast<std::size_t>(dtype)).spellings[0]); }

std::vector<std::string> dtype_names() {
  return map_to_vector(traits, [](const Traits& entry) { return name_of(entry.dtype); });
}

std::optional<DType> find_dtype(std::string_view spelling) {
  const std::string name = lowercase(spelling);
  for (const Traits& entry : traits) {
    if (!name.empty() && contains(entry.spellings, name)) return entry.dtype;
  }
  return std::nullopt;
}

int bytes_of(DType dtype) { return traits.at(static_cast<std::size_t>(dtype)).bytes; }
bool is_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }
bool is_float(DType dtype) { return !is_integer(dtype) && dtype != DType::boolean; }
std::pair<double, double> default_tolerance(DType dtype) {
  switch (dtype) {
    case DType::float64: return {1e-10, 1e-10};
    case DType::float32: return {2e-5, 2e-5};
    case DType::float16: return {0x1p-10, 2e-4};
    case DType::bfloat16: return {0x1p-7, 2e-4};
    case DType::float8_e4m3fn: return {0x1p-3, 2e-4};
    case DType::float8_e5m2: return {0x1p-2, 2e-4};
    default: return {0, 0};
  }
}

DType carrier_of(DType dtype) { return dtype == DType::float64 || is_integer(dtype) ? DType::float64 : DType::float32; }

double load_element(DType dtype, const void* elements, std::int64_t index) {
  switch (dtype) {
    case DType::float16: return Float16::decode(read<std::uint16_t>(elements, index));
    case DType::bfloat16: return BFloat16::decode(read<std::uint16_t>(elements, index));
    case DType::float32: return read<float>(elements, index);
    case DType::float64: return read<double>(elements, index);
    case DType::float8_e4m3fn: return Float8E4M3::decode(read<std::uint8_t>(elements, index));
    case DType::float8_e5m2: return Float8E5M2::decode(read<std::uint8_t>(elements, index));
    case DType::boolean: return read<std::uint8_t>(elements, index) != 0 ? 1 : 0;
    case DType::int32: return read<std::int32_t>(elements, index);
    case DType::int64: return static_cast<double>(read<std::int64_t>(elements, index));
  }
  return 0;
}

void store_element(DType dtype, void* elements, std::int64_t index, double value) {
  switch (dtype) {
    case DType::float16: return write(elements, index, Float16::encode(value));
    case DType::bfloat16: return write(elements, index, BFloat16::encode(value));
    case DType::float32: return write(elements, index, static_cast<float>(value));
    case DType::float64: return write(elements, index, value);
    case DType::float8_e4m3fn: return write(elements, index, Float8E4M3::encode(value));
    case DType::float8_e5m2: return write(elements, index, Float8E5M2::encode(value));
    case DType::boolean: return write(elements, index, static_cast<std::uint8_t>(value != 0));
    case DType::int32: return write(elements, index, saturated<std::int32_t>(value));
    case DType::int64: return write(elements, index, saturated<std::int64_t>(value));
  }
}

double round_to(DType dtype, double value) {
  std::uint64_t element = 0;
  store_element(dtype, &element, 0, value);
  return load_element(dtype, &element, 0);
}

}  // namespace normrun
