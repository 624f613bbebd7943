#include "cpu/narrow_runs.hpp"

#include <array>
#include <bit>
#include <cmath>

#include "base/dtype.hpp"

namespace normrun::cpu {
namespace {

/// Counts the midpoints below the magnitude. A tie goes to the even code, and NaN passes none.
unsigned float4_code(float x) {
  const float size = std::fabs(x);
  const auto count = [](auto... tests) { return (static_cast<unsigned>(tests) + ...); };
  return count(size > 0.25F, size >= 0.75F, size > 1.25F, size >= 1.75F, size > 2.5F, size >= 3.5F, size > 5) |
         (std::signbit(x) && !std::isnan(x) ? 8 : 0);
}

/// Adding 1.5 * 2^23 rounds to an integer.
unsigned int8_code(float x) {
  return std::bit_cast<unsigned>((std::isnan(x) ? 0 : std::min(std::max(x, -128.0F), 127.0F)) + 0x1.8p23F);
}

template <int Bits, class Encode>
void narrow(const float* from, std::uint8_t* to, std::int64_t count, Encode encode) {
  constexpr int per_byte = 8 / Bits;
#pragma omp simd
  for (std::int64_t byte = 0; byte < count / per_byte; ++byte) {
    unsigned codes = 0;
#pragma GCC unroll 8
    for (int place = 0; place < per_byte; ++place) codes |= encode(from[byte * per_byte + place]) << place * Bits;
    to[byte] = static_cast<std::uint8_t>(codes);
  }
}

template <DType From, int Bits>
void widen(const std::uint8_t* from, std::uint64_t first, float* to, std::int64_t count) {
  static const std::array values = [] {
    std::array<float, 1 << Bits> table{};
    for (unsigned code = 0; code < table.size(); ++code) table[code] = static_cast<float>(load_element(From, &code, 0));
    return table;
  }();
  for (std::int64_t index = 0; index < count; ++index) {
    const std::uint64_t bit = (first + index) * Bits;
    to[index] = values[from[bit / 8] >> bit % 8 & ((1U << Bits) - 1)];
  }
}

bool widen_run(const ElementRun<const std::byte>& from, float* to, std::int64_t count) {
  const auto* const codes = reinterpret_cast<const std::uint8_t*>(from.memory);
  switch (from.dtype) {
    case DType::bit: widen<DType::bit, 1>(codes, from.first, to, count); break;
    case DType::float4_e2m1fn: widen<DType::float4_e2m1fn, 4>(codes, from.first, to, count); break;
    case DType::int8: widen<DType::int8, 8>(codes, from.first, to, count); break;
    case DType::float8_e4m3fn: widen<DType::float8_e4m3fn, 8>(codes, from.first, to, count); break;
    case DType::float8_e5m2: widen<DType::float8_e5m2, 8>(codes, from.first, to, count); break;
    default: return false;
  }
  return true;
}

bool narrow_run(const float* from, const ElementRun<std::byte>& to, std::int64_t count) {
  const int per_byte = elements_per_byte(to.dtype);
  if (to.first % per_byte != 0 || count % per_byte != 0) return false;
  auto* const codes = reinterpret_cast<std::uint8_t*>(to.memory) + to.first / per_byte;
  switch (to.dtype) {
    case DType::bit: narrow<1>(from, codes, count, [](float x) { return static_cast<unsigned>(x != 0); }); break;
    case DType::float4_e2m1fn: narrow<4>(from, codes, count, [](float x) { return float4_code(x); }); break;
    case DType::int8: narrow<8>(from, codes, count, [](float x) { return int8_code(x); }); break;
    default: return false;
  }
  return true;
}

}  // namespace

bool convert_narrow_run(const ElementRun<const std::byte>& from, const ElementRun<std::byte>& to, std::int64_t count) {
  if (from.step != 1 || to.step != 1) return false;
  if (to.dtype == DType::float32) return widen_run(from, reinterpret_cast<float*>(to.memory) + to.first, count);
  return from.dtype == DType::float32 &&
         narrow_run(reinterpret_cast<const float*>(from.memory) + from.first, to, count);
}

}  // namespace normrun::cpu
