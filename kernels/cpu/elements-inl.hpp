// Conversions between float vectors and the narrow dtypes. Highway includes this once for each instruction set.
// Its own conversions to 16 bits truncate in some releases and on some targets, so these round by hand.
#if defined(NORMRUN_CPU_ELEMENTS) == defined(HWY_TARGET_TOGGLE)
#ifdef NORMRUN_CPU_ELEMENTS
#undef NORMRUN_CPU_ELEMENTS
#else
#define NORMRUN_CPU_ELEMENTS
#endif

#include "cpu/pair-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

using Floats = Vector<float>;
using Integers = Vector<std::int32_t>;
constexpr hn::ScalableTag<float> floats;
constexpr hn::ScalableTag<std::int32_t> integers;
constexpr hn::ScalableTag<std::uint32_t> words;
constexpr hn::Rebind<std::uint16_t, hn::ScalableTag<float>> halves;
constexpr hn::Rebind<std::uint8_t, hn::ScalableTag<float>> bytes;
using Halves = hn::Vec<std::remove_const_t<decltype(halves)>>;

HWY_INLINE Floats splat(float value) { return hn::Set(floats, value); }
HWY_INLINE Integers splat_int(std::int32_t value) { return hn::Set(integers, value); }
HWY_INLINE Integers bits_of(Floats x) { return hn::BitCast(integers, x); }
HWY_INLINE Floats from_bits(Integers bits) { return hn::BitCast(floats, bits); }

template <int Count>
HWY_INLINE Integers shift_right(Integers bits) {
  return hn::BitCast(integers, hn::ShiftRight<Count>(hn::BitCast(words, bits)));
}

/// Drops the low bits, rounding to nearest even.
template <int Dropped>
HWY_INLINE Integers shift_right_rounded(Integers bits) {
  return shift_right<Dropped>(
      hn::Add(hn::Add(bits, splat_int((1 << (Dropped - 1)) - 1)), hn::And(shift_right<Dropped>(bits), splat_int(1))));
}

/// Encodes x as a float of `Bits` bits. Values that are too large get the encoding `Overflow`.
template <int Bits, int FractionBits, int Overflow>
HWY_INLINE Integers narrow_float(Floats x) {
  constexpr int bias = (1 << (Bits - FractionBits - 2)) - 1;
  constexpr int dropped = 23 - FractionBits;
  const Integers size = bits_of(hn::Abs(x));
  // Adding a float whose ulp is the smallest subnormal leaves the rounded subnormal in the low bits.
  const Integers magic = splat_int((127 - bias + dropped + 1) << 23);
  const Integers subnormal = hn::Sub(bits_of(hn::Add(hn::Abs(x), from_bits(magic))), magic);
  const Integers normal =
      hn::Min(shift_right_rounded<dropped>(hn::Sub(size, splat_int((127 - bias) << 23))), splat_int(Overflow));
  const Integers finite = hn::IfThenElse(hn::Lt(size, splat_int((128 - bias) << 23)), subnormal, normal);
  const Integers magnitude =
      hn::IfThenElse(hn::Gt(size, splat_int(0x7f800000)), splat_int((1 << (Bits - 1)) - 1), finite);
  return hn::Or(magnitude, shift_right<32 - Bits>(hn::Xor(bits_of(x), size)));
}

HWY_INLINE Floats canonicalize_nans(Floats x) {
  return hn::IfThenElse(hn::IsNaN(x), from_bits(splat_int(0x7fc00000)), x);
}

#if HWY_TARGET == HWY_SCALAR
HWY_INLINE Integers narrow_bfloat16(Floats x) { return shift_right_rounded<16>(bits_of(canonicalize_nans(x))); }

HWY_INLINE Pair<float> round_bfloat16(Pair<float> x) {
  return {from_bits(hn::ShiftLeft<16>(narrow_bfloat16(x.first))),
          from_bits(hn::ShiftLeft<16>(narrow_bfloat16(x.second)))};
}

HWY_INLINE void store_bfloat16(Pair<float> x, std::uint16_t* to, bool /*non_temporal*/) {
  store_both(halves, hn::DemoteTo(halves, narrow_bfloat16(x.first)), hn::DemoteTo(halves, narrow_bfloat16(x.second)),
             to, false);
}
#else
constexpr hn::ScalableTag<std::uint16_t> codes;

/// Each 32-bit lane gets the bfloat16 of `x.first` in its low half, and of `x.second` in its high half.
HWY_INLINE Integers narrow_bfloat16(Pair<float> x) {
  constexpr hn::ScalableTag<std::int16_t> signed_codes;
  const auto kept = hn::OddEven(hn::BitCast(codes, x.second), hn::BitCast(codes, shift_right<16>(bits_of(x.first))));
  const auto dropped =
      hn::OddEven(hn::BitCast(codes, hn::ShiftLeft<16>(bits_of(x.second))), hn::BitCast(codes, x.first));
  // AverageRound adds in 17 bits, so its top bit is the carry of the rounding.
  const auto bias = hn::Or(hn::And(kept, hn::Set(codes, 1)), hn::Set(codes, 0x7ffe));
  const auto carry = hn::ShiftRight<15>(hn::AverageRound(dropped, bias));
  // A NaN whose payload is all ones must carry neither into its sign nor out of it.
  return hn::BitCast(
      integers, hn::Max(hn::BitCast(signed_codes, hn::SaturatedAdd(kept, carry)), hn::BitCast(signed_codes, kept)));
}

HWY_INLINE Pair<float> round_bfloat16(Pair<float> x) {
  const Integers both_codes = narrow_bfloat16(x);
  return {from_bits(hn::ShiftLeft<16>(both_codes)), from_bits(hn::And(both_codes, splat_int(-0x10000)))};
}

HWY_INLINE void store_bfloat16(Pair<float> x, std::uint16_t* to, bool non_temporal) {
  const Integers both_codes = narrow_bfloat16(x);
#if HWY_TARGET == HWY_AVX2
  // Half the instructions of the portable form.
  const __m256i order =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  const Vector<std::uint16_t> ordered{_mm256_permute4x64_epi64(_mm256_shuffle_epi8(both_codes.raw, order), 0xd8)};
#else
  const auto ordered =
      hn::ConcatEven(codes, hn::BitCast(codes, shift_right<16>(both_codes)), hn::BitCast(codes, both_codes));
#endif
  non_temporal ? hn::Stream(ordered, codes, to) : hn::StoreU(ordered, codes, to);
}
#endif

HWY_INLINE Floats load_bfloat16(const std::uint16_t* from) {
#if HWY_TARGET == HWY_AVX2
  // A broadcast load costs no more than a plain one, and one shuffle then widens and shifts.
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
  const Integers size = hn::And(wide, splat_int(0x7fff));
  const Integers normal = hn::Add(hn::ShiftLeft<13>(size), hn::IfThenElse(hn::Lt(size, splat_int(0x7c00)),
                                                                          splat_int(112 << 23), splat_int(224 << 23)));
  const Integers subnormal = bits_of(hn::Mul(hn::ConvertTo(floats, size), splat(0x1p-24F)));
  return from_bits(hn::Or(hn::IfThenElse(hn::Lt(size, splat_int(0x400)), subnormal, normal),
                          hn::ShiftLeft<16>(hn::Xor(wide, size))));
}

HWY_INLINE Halves narrow_float16(Floats x) { return hn::DemoteTo(halves, narrow_float<16, 10, 0x7c00>(x)); }
#endif

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#endif
