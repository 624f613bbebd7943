#include "cpu/conversions.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/dtype.hpp"
#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conversions.cpp"
#include <hwy/foreach_target.h>

#include "cpu/elements-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

constexpr std::int64_t lanes = hn::MaxLanes(floats);
/// The loops below take whole blocks, which fill whole vectors and whole bytes in every dtype.
constexpr std::int64_t block = 16;
/// The elements that wait in a buffer between two conversions.
constexpr std::int64_t chunk = 32 * block;

/// The values of the elements in each possible byte.
template <DType From, int PerByte>
const auto& values_by_byte() {
  static const auto table = [] {
    std::array<float, 256 * PerByte> values{};
    for (unsigned index = 0; index < values.size(); ++index) {
      const unsigned byte = index / PerByte;
      values[index] = static_cast<float>(load_element(From, &byte, index % PerByte));
    }
    return values;
  }();
  return table;
}

template <DType From, int PerByte = 1>
void look_up(const std::uint8_t* from, float* to, std::int64_t count) {
  const float* const values = values_by_byte<From, PerByte>().data();
  for (std::int64_t byte = 0; byte < count / PerByte; ++byte)
    std::memcpy(to + byte * PerByte, values + from[byte] * PerByte, sizeof(float) * PerByte);
}

/// Sets the last bit of an inexact result, so that a second rounding, to a narrower dtype, gives what one would.
HWY_INLINE float rounded_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  const double size = std::fabs(static_cast<double>(nearest));
  const auto is_above = static_cast<std::uint32_t>(size > std::fabs(x));
  const auto is_below = static_cast<std::uint32_t>(size < std::fabs(x));
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - is_above) | is_above | is_below);
}

template <class From, class To, class Cast>
HWY_INLINE void cast_each(const void* from, void* to, std::int64_t count, Cast cast) {
  using UnalignedFrom [[gnu::aligned(1)]] = From;
  using UnalignedTo [[gnu::aligned(1)]] = To;
#pragma omp simd
  for (std::int64_t index = 0; index < count; ++index)
    static_cast<UnalignedTo*>(to)[index] = cast(static_cast<const UnalignedFrom*>(from)[index]);
}

template <class From, class To>
void cast_each(const void* from, void* to, std::int64_t count) {
  cast_each<From, To>(from, to, count, [](From x) HWY_ATTR { return static_cast<To>(x); });
}

void to_floats(DType dtype, const void* from, float* to, std::int64_t count) {
  const auto* const octets = static_cast<const std::uint8_t*>(from);
  const auto* const pairs = static_cast<const std::uint16_t*>(from);
  const auto each = [&](auto load) HWY_ATTR {
    for (std::int64_t at = 0; at < count; at += lanes) hn::StoreU(load(at), floats, to + at);
  };
  switch (dtype) {
    case DType::float16:
      return each([&](std::int64_t at) HWY_ATTR { return widen_float16(hn::LoadU(halves, pairs + at)); });
    case DType::bfloat16: return each([&](std::int64_t at) HWY_ATTR { return load_bfloat16(pairs + at); });
    case DType::float64:
      return cast_each<double, float>(from, to, count, [](double x) HWY_ATTR { return rounded_to_odd(x); });
    case DType::int8: return cast_each<std::int8_t, float>(from, to, count);
    case DType::boolean:
      return cast_each<std::uint8_t, float>(from, to, count,
                                            [](std::uint8_t x) HWY_ATTR { return x != 0 ? 1.0F : 0.0F; });
    case DType::float8_e4m3fn: return look_up<DType::float8_e4m3fn>(octets, to, count);
    case DType::float8_e5m2: return look_up<DType::float8_e5m2>(octets, to, count);
    case DType::float8_e8m0fnu: return look_up<DType::float8_e8m0fnu>(octets, to, count);
    case DType::float4_e2m1fn: return look_up<DType::float4_e2m1fn, 2>(octets, to, count);
    default: return look_up<DType::bit, 8>(octets, to, count);
  }
}

HWY_INLINE Integers int8_codes(Floats x) {
  const Floats clamped = hn::Min(hn::Max(hn::IfThenZeroElse(hn::IsNaN(x), x), splat(-128)), splat(127));
  return hn::And(hn::NearestInt(clamped), splat_int(0xff));
}

/// The magnitude rounds up to a power of two. The code 0 stands for 2^-127, which is subnormal in float32.
HWY_INLINE Integers e8m0_codes(Floats x) {
  const Integers size = bits_of(hn::Abs(x));
  const Integers code = hn::Min(shift_right<23>(hn::Add(size, splat_int(0x7fffff))), splat_int(254));
  return hn::IfThenElse(hn::Gt(size, splat_int(0x7f800000)), splat_int(255),
                        hn::IfThenElseZero(hn::Gt(size, splat_int(0x400000)), code));
}

/// NaN becomes 0.
HWY_INLINE Integers float4_codes(Floats x) { return narrow_float<4, 1, 7>(hn::IfThenZeroElse(hn::IsNaN(x), x)); }

void from_floats(const float* from, DType dtype, void* to, std::int64_t count) {
  auto* const octets = static_cast<std::uint8_t*>(to);
  const auto each = [&](auto tag_of_codes, auto* into, auto encode) HWY_ATTR {
    for (std::int64_t at = 0; at < count; at += lanes)
      hn::StoreU(hn::DemoteTo(tag_of_codes, encode(hn::LoadU(floats, from + at))), tag_of_codes, into + at);
  };
  const auto is_set = [](Floats x) HWY_ATTR { return hn::Min(bits_of(hn::Abs(x)), splat_int(1)); };
  switch (dtype) {
    case DType::float16:
      for (std::int64_t at = 0; at < count; at += lanes)
        hn::StoreU(narrow_float16(hn::LoadU(floats, from + at)), halves, static_cast<std::uint16_t*>(to) + at);
      return;
    case DType::bfloat16:
      return each(halves, static_cast<std::uint16_t*>(to),
                  [](Floats x) HWY_ATTR { return shift_right_rounded<16>(bits_of(canonicalize_nans(x))); });
    case DType::float64: return cast_each<float, double>(from, to, count);
    case DType::int8: return each(bytes, octets, int8_codes);
    case DType::boolean: return each(bytes, octets, is_set);
    case DType::float8_e4m3fn: return each(bytes, octets, narrow_float<8, 3, 0x7e>);
    case DType::float8_e5m2: return each(bytes, octets, narrow_float<8, 2, 0x7b>);
    case DType::float8_e8m0fnu: return each(bytes, octets, e8m0_codes);
    default: break;
  }
  // A packed dtype's codes first get a byte each.
  std::array<std::uint8_t, chunk> codes_by_byte;
  if (dtype == DType::float4_e2m1fn) {
    each(bytes, codes_by_byte.data(), float4_codes);
    return cast_each<std::uint16_t, std::uint8_t>(codes_by_byte.data(), to, count / 2, [](std::uint16_t two) HWY_ATTR {
      return static_cast<std::uint8_t>(two | two >> 4);
    });
  }
  each(bytes, codes_by_byte.data(), is_set);
  // The product gathers the lowest bit of each byte in its top byte.
  cast_each<std::uint64_t, std::uint8_t>(codes_by_byte.data(), to, count / 8, [](std::uint64_t eight) HWY_ATTR {
    return static_cast<std::uint8_t>(eight * 0x0102040810204080 >> 56);
  });
}

/// Takes whole blocks, at most a chunk of them. float32 holds every value of the narrower dtypes, so all go through it.
void convert_blocks(DType from_dtype, const void* from, DType to_dtype, void* to, std::int64_t count) {
  if (to_dtype == DType::float32) return to_floats(from_dtype, from, static_cast<float*>(to), count);
  if (from_dtype == DType::float32) return from_floats(static_cast<const float*>(from), to_dtype, to, count);
  std::array<float, chunk> between;
  to_floats(from_dtype, from, between.data(), count);
  from_floats(between.data(), to_dtype, to, count);
}

void convert(DType from_dtype, const void* from, DType to_dtype, void* to, std::int64_t count) {
  if (from_dtype == DType::float32 && to_dtype == DType::float64) return cast_each<float, double>(from, to, count);
  if (from_dtype == DType::float64 && to_dtype == DType::float32) return cast_each<double, float>(from, to, count);
  const std::int64_t from_bits = normrun::bits_of(from_dtype);
  const std::int64_t to_bits = normrun::bits_of(to_dtype);
  if (from_dtype == to_dtype) return static_cast<void>(std::memcpy(to, from, count * to_bits / 8));
  if (from_dtype == DType::int32) return cast_each<std::int32_t, std::int64_t>(from, to, count);
  if (from_dtype == DType::int64) {
    return cast_each<std::int64_t, std::int32_t>(from, to, count, [](std::int64_t x) HWY_ATTR {
      return static_cast<std::int32_t>(HWY_MIN(HWY_MAX(x, INT32_MIN), INT32_MAX));
    });
  }

  const auto source = [&](std::int64_t at) { return static_cast<const std::byte*>(from) + at * from_bits / 8; };
  const auto target = [&](std::int64_t at) { return static_cast<std::byte*>(to) + at * to_bits / 8; };
  const std::int64_t whole = count - count % block;
  for (std::int64_t at = 0; at < whole; at += chunk)
    convert_blocks(from_dtype, source(at), to_dtype, target(at), HWY_MIN(chunk, whole - at));
  if (whole == count) return;
  std::array<double, block> rest{};
  std::array<double, block> converted;
  std::memcpy(rest.data(), source(whole), (count - whole) * from_bits / 8);
  convert_blocks(from_dtype, rest.data(), to_dtype, converted.data(), block);
  std::memcpy(target(whole), converted.data(), (count - whole) * to_bits / 8);
}

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace normrun::cpu {

HWY_EXPORT(convert);

void convert(DType from_dtype, const void* from, DType to_dtype, void* to, std::int64_t count) {
  if (count != 0) HWY_DYNAMIC_DISPATCH(convert)(from_dtype, from, to_dtype, to, count);
}

}  // namespace normrun::cpu
#endif
