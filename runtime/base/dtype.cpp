#include "base/dtype.hpp"

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/algorithms.hpp"
#include "base/size.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

struct Traits {
  DType dtype;
  int bits;
  std::array<std::string_view, 4> spellings;
};

constexpr std::array<Traits, 13> traits{{
    {DType::float16, 16, {"float16", "half", "fp16", "f16"}},
    {DType::bfloat16, 16, {"bfloat16", "bf16"}},
    {DType::float32, 32, {"float32", "float", "fp32", "f32"}},
    {DType::float64, 64, {"float64", "double", "fp64", "f64"}},
    {DType::float8_e4m3fn, 8, {"float8_e4m3fn"}},
    {DType::float8_e5m2, 8, {"float8_e5m2"}},
    {DType::boolean, 8, {"bool"}},
    {DType::int32, 32, {"int32"}},
    {DType::int64, 64, {"int64"}},
    {DType::int8, 8, {"int8"}},
    {DType::float4_e2m1fn, 4, {"float4_e2m1fn"}},
    {DType::float8_e8m0fnu, 8, {"float8_e8m0fnu"}},
    {DType::bit, 1, {"bit"}},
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

struct Float4E2M1 {
  static constexpr std::array sizes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};

  static unsigned encode(double value) {
    if (std::isnan(value)) return 0;
    const double size = std::min(std::fabs(value), sizes.back());
    // The spacing doubles at 2 and at 4.
    const double code = size < 2 ? std::rint(2 * size) : size < 4 ? std::rint(size) + 2 : std::rint(size / 2) + 4;
    return static_cast<unsigned>(code) | (std::signbit(value) ? 8 : 0);
  }

  static double decode(unsigned code) { return (code & 8) != 0 ? -sizes[code & 7] : sizes[code & 7]; }
};

struct Float8E8M0 {
  static constexpr int bias = 127;
  static constexpr std::uint8_t not_a_number = 255;

  static std::uint8_t encode(double value) {
    if (std::isnan(value)) return not_a_number;
    int exponent = 0;
    const double fraction =
        std::frexp(std::clamp(std::fabs(value), power_of_two(-bias), power_of_two(bias)), &exponent);
    return static_cast<std::uint8_t>(bias + exponent - (fraction == 0.5 ? 1 : 0));
  }

  static double decode(std::uint8_t code) { return code == not_a_number ? std::nan("") : power_of_two(code - bias); }
};

unsigned read_packed(int bits, const void* elements, std::int64_t index) {
  return static_cast<const std::uint8_t*>(elements)[index * bits / 8] >> (index * bits % 8) & ((1U << bits) - 1);
}

void write_packed(int bits, void* elements, std::int64_t index, unsigned code) {
  const std::atomic_ref byte(static_cast<std::uint8_t*>(elements)[index * bits / 8]);
  const auto shift = static_cast<int>(index * bits % 8);
  const unsigned old = byte.load(std::memory_order_relaxed) >> shift & ((1U << bits) - 1);
  if (old != code) byte.fetch_xor(static_cast<std::uint8_t>((old ^ code) << shift), std::memory_order_relaxed);
}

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

int bits_of(DType dtype) { return traits.at(static_cast<std::size_t>(dtype)).bits; }
int bytes_of(DType dtype) { return (bits_of(dtype) + 7) / 8; }

std::int64_t bytes_of(DType dtype, std::int64_t elements) {
  const int per_byte = elements_per_byte(dtype);
  return saturating_product(elements / per_byte + (elements % per_byte != 0 ? 1 : 0), bytes_of(dtype));
}

DType unpacked(DType dtype) {
  return dtype == DType::bit ? DType::boolean : dtype == DType::float4_e2m1fn ? DType::float8_e4m3fn : dtype;
}

bool is_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }
bool is_boolean(DType dtype) { return dtype == DType::boolean || dtype == DType::bit; }
bool is_float(DType dtype) { return !is_integer(dtype) && !is_boolean(dtype) && dtype != DType::int8; }

bool holds_exactly(DType dtype, DType other) {
  return dtype == other || dtype == carrier_of(other) || (dtype == DType::float64 && other != DType::int64);
}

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

DType carrier_of(DType dtype) {
  return is_integer(dtype) ? DType::int64 : dtype == DType::float64 ? DType::float64 : DType::float32;
}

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
    case DType::int8: return read<std::int8_t>(elements, index);
    case DType::float4_e2m1fn: return Float4E2M1::decode(read_packed(4, elements, index));
    case DType::float8_e8m0fnu: return Float8E8M0::decode(read<std::uint8_t>(elements, index));
    case DType::bit: return read_packed(1, elements, index);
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
    case DType::int8: return write(elements, index, saturated<std::int8_t>(value));
    case DType::float8_e8m0fnu: return write(elements, index, Float8E8M0::encode(value));
    case DType::float4_e2m1fn:
    case DType::bit: return write_packed(bits_of(dtype), elements, index, packed_code(dtype, value));
  }
}

double round_to(DType dtype, double value) {
  std::uint64_t element = is_packed(dtype) ? packed_code(dtype, value) : 0;
  if (!is_packed(dtype)) store_element(dtype, &element, 0, value);
  return load_element(dtype, &element, 0);
}

double drawn_as(DType dtype, double value) {
  return is_boolean(dtype) ? static_cast<double>(value > 0) : is_float(dtype) ? value : std::trunc(value);
}

void copy_element(DType dtype, void* to, std::int64_t to_index, const void* from, std::int64_t from_index) {
  const int bits = bits_of(dtype);
  if (bits < 8) return write_packed(bits, to, to_index, read_packed(bits, from, from_index));
  std::memcpy(static_cast<std::byte*>(to) + to_index * bits / 8,
              static_cast<const std::byte*>(from) + from_index * bits / 8, bits / 8);
}

unsigned packed_code(DType dtype, double value) {
  return dtype == DType::bit ? static_cast<unsigned>(value != 0) : Float4E2M1::encode(value);
}

}  // namespace normrun
