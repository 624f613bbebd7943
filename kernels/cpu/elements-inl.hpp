// Conversions between float vectors and the narrow dtypes. Highway includes this once for each instruction set.
// Its own conversions to 16 bits truncate in some releases and on some targets, so these round by hand.
#if defined(NORMRUN_CPU_ELEMENTS) == defined(HWY_TARGET_TOGGLE)
#ifdef NORMRUN_CPU_ELEMENTS
#undef NORMRUN_CPU_ELEMENTS
#else
#define NORMRUN_CPU_ELEMENTS
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Integers = hn::Vec<hn::ScalableTag<std::int32_t>>;
constexpr hn::ScalableTag<float> floats;
constexpr hn::ScalableTag<std::int32_t> integers;
constexpr hn::ScalableTag<std::uint32_t> words;
constexpr hn::Rebind<std::uint16_t, hn::ScalableTag<float>> halves;
constexpr hn::Rebind<std::uint8_t, hn::ScalableTag<float>> bytes;
using Halves = hn::Vec<std::remove_const_t<decltype(halves)>>;

HWY_INLINE Floats all(float value) { return hn::Set(floats, value); }
HWY_INLINE Integers code(std::int32_t value) { return hn::Set(integers, value); }
HWY_INLINE Integers bits_of(Floats x) { return hn::BitCast(integers, x); }
HWY_INLINE Floats from_bits(Integers bits) { return hn::BitCast(floats, bits); }

template <int Count>
HWY_INLINE Integers shifted_down(Integers bits) {
  return hn::BitCast(integers, hn::ShiftRight<Count>(hn::BitCast(words, bits)));
}

/// Drops the low bits, rounding to nearest even.
template <int Dropped>
HWY_INLINE Integers rounded_off(Integers bits) {
  return shifted_down<Dropped>(
      hn::Add(hn::Add(bits, code((1 << (Dropped - 1)) - 1)), hn::And(shifted_down<Dropped>(bits), code(1))));
}

/// The codes of a float of `Bits` bits. Values that are too large get `Overflow`.
template <int Bits, int FractionBits, int Overflow>
HWY_INLINE Integers narrow_float(Floats x) {
  constexpr int bias = (1 << (Bits - FractionBits - 2)) - 1;
  constexpr int dropped = 23 - FractionBits;
  const Integers size = bits_of(hn::Abs(x));
  // Adding a float whose last place is the smallest subnormal rounds to a count of those.
  const Integers magic = code((127 - bias + dropped + 1) << 23);
  const Integers subnormal = hn::Sub(bits_of(hn::Add(hn::Abs(x), from_bits(magic))), magic);
  const Integers normal = hn::Min(rounded_off<dropped>(hn::Sub(size, code((127 - bias) << 23))), code(Overflow));
  const Integers finite = hn::IfThenElse(hn::Lt(size, code((128 - bias) << 23)), subnormal, normal);
  const Integers magnitude = hn::IfThenElse(hn::Gt(size, code(0x7f800000)), code((1 << (Bits - 1)) - 1), finite);
  return hn::Or(magnitude, shifted_down<32 - Bits>(hn::Xor(bits_of(x), size)));
}

/// Rounding would carry a NaN whose payload is all ones into the sign.
HWY_INLINE Floats with_plain_nans(Floats x) { return hn::IfThenElse(hn::IsNaN(x), from_bits(code(0x7fc00000)), x); }

/// The high half of each lane is the nearest bfloat16. NaNs must be plain.
HWY_INLINE Integers near_bfloat16(Floats x) {
  return hn::Add(hn::Add(bits_of(x), code(0x7fff)), hn::And(shifted_down<16>(bits_of(x)), code(1)));
}

HWY_INLINE Floats load_bfloat16(const std::uint16_t* from) {
#if HWY_TARGET == HWY_AVX2
  // Loading into both halves is free, and one shuffle then widens and shifts.
  constexpr hn::ScalableTag<std::uint8_t> octets;
  alignas(32) static constexpr std::array<std::int32_t, 8> places{0x01008080, 0x03028080, 0x05048080, 0x07068080,
                                                                  0x09088080, 0x0b0a8080, 0x0d0c8080, 0x0f0e8080};
  const Integers order = hn::Load(integers, places.data());
  return hn::BitCast(floats,
                     hn::TableLookupBytesOr0(hn::LoadDup128(octets, reinterpret_cast<const std::uint8_t*>(from)),
                                             hn::BitCast(octets, order)));
#else
  return from_bits(hn::ShiftLeft<16>(hn::PromoteTo(integers, hn::LoadU(halves, from))));
#endif
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> float16s;

HWY_INLINE Floats widen_float16(Halves codes) { return hn::PromoteTo(floats, hn::BitCast(float16s, codes)); }
HWY_INLINE Halves narrow_float16(Floats x) { return hn::BitCast(halves, hn::DemoteTo(float16s, x)); }
#else
HWY_INLINE Floats widen_float16(Halves codes) {
  const Integers wide = hn::PromoteTo(integers, codes);
  const Integers size = hn::And(wide, code(0x7fff));
  const Integers normal =
      hn::Add(hn::ShiftLeft<13>(size), hn::IfThenElse(hn::Lt(size, code(0x7c00)), code(112 << 23), code(224 << 23)));
  const Integers subnormal = bits_of(hn::Mul(hn::ConvertTo(floats, size), all(0x1p-24F)));
  return from_bits(
      hn::Or(hn::IfThenElse(hn::Lt(size, code(0x400)), subnormal, normal), hn::ShiftLeft<16>(hn::Xor(wide, size))));
}

HWY_INLINE Halves narrow_float16(Floats x) { return hn::DemoteTo(halves, narrow_float<16, 10, 0x7c00>(x)); }
#endif

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#endif
