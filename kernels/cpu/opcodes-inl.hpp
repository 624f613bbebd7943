// What each opcode does to a group of elements. Highway includes this once for each instruction set.
#if defined(NORMRUN_CPU_OPCODES) == defined(HWY_TARGET_TOGGLE)
#ifdef NORMRUN_CPU_OPCODES
#undef NORMRUN_CPU_OPCODES
#else
#define NORMRUN_CPU_OPCODES
#endif

#include "cpu/math-inl.hpp"
#include "cpu/microkernel.hpp"

HWY_BEFORE_NAMESPACE();
namespace normrun::cpu {  // NOLINT(modernize-concat-nested-namespaces)
namespace HWY_NAMESPACE {

/// The element type that a load or store has in memory.
template <class T, Opcode Op>
using ElementOf = std::conditional_t<
    Op == Opcode::load || Op == Opcode::store, T,
    std::conditional_t<Op == Opcode::load_boolean || Op >= Opcode::store_boolean, std::uint8_t, std::uint16_t>>;

template <class T, Opcode Op>
HWY_INLINE Vector<T> load_vector(const ElementOf<T, Op>* from) {
  if constexpr (Op == Opcode::load) return hn::LoadU(tag<T>, from);
  if constexpr (Op == Opcode::load_float16) return widen_float16(hn::LoadU(halves, from));
  if constexpr (Op == Opcode::load_bfloat16) return load_bfloat16(from);
  if constexpr (Op == Opcode::load_boolean)
    return hn::ConvertTo(floats, hn::Min(hn::PromoteTo(integers, hn::LoadU(bytes, from)), splat_int(1)));
}

template <class T, Opcode Op>
HWY_INLINE Pair<T> load(const ElementOf<T, Op>* from) {
  return {load_vector<T, Op>(from), load_vector<T, Op>(from + group<T> / 2)};
}

template <Opcode Op>
HWY_INLINE auto narrow_to_byte(Floats x) {
  if constexpr (Op == Opcode::store_boolean) return hn::DemoteTo(bytes, hn::Min(bits_of(hn::Abs(x)), splat_int(1)));
  if constexpr (Op == Opcode::store_float8_e4m3) return hn::DemoteTo(bytes, narrow_float<8, 3, 0x7e>(x));
  if constexpr (Op == Opcode::store_float8_e5m2) return hn::DemoteTo(bytes, narrow_float<8, 2, 0x7b>(x));
}

template <class T, Opcode Op>
HWY_INLINE void store(Pair<T> x, ElementOf<T, Op>* to, bool non_temporal) {
  if constexpr (Op == Opcode::store) {
    store_pair(x, to, non_temporal);
  } else if constexpr (Op == Opcode::store_bfloat16) {
    store_bfloat16(x, to, non_temporal);
  } else if constexpr (Op == Opcode::store_float16) {
    store_both(halves, narrow_float16(x.first), narrow_float16(x.second), to, non_temporal);
  } else {
    store_both(bytes, narrow_to_byte<Op>(x.first), narrow_to_byte<Op>(x.second), to, non_temporal);
  }
}

template <class T, Opcode Op>
HWY_INLINE Vector<T> compute_vector(Vector<T> a, [[maybe_unused]] Vector<T> b, [[maybe_unused]] Vector<T> c) {
  [[maybe_unused]] const Vector<T> one = hn::Set(tag<T>, 1);
  if constexpr (Op == Opcode::copy || (Op == Opcode::round_float32 && sizeof(T) == 4)) return a;
  if constexpr (Op == Opcode::neg) return hn::Neg(a);
  if constexpr (Op == Opcode::abs) return hn::Abs(a);
  if constexpr (Op == Opcode::sqrt) return hn::Sqrt(a);
  if constexpr (Op == Opcode::reciprocal) return hn::Div(one, a);
  if constexpr (Op == Opcode::round_float32 && sizeof(T) == 8)
    return hn::PromoteTo(tag<T>, hn::DemoteTo(hn::Rebind<float, hn::ScalableTag<T>>(), a));
  if constexpr (Op == Opcode::round_float16) return widen_float16(narrow_float16(a));
  if constexpr (Op == Opcode::quiet_nan) return canonicalize_nans(a);
  if constexpr (Op == Opcode::exp) return exp(a);
  if constexpr (Op == Opcode::sigmoid) return sigmoid(a);
  if constexpr (Op == Opcode::tanh) return tanh(a);
  if constexpr (Op == Opcode::normal_cdf) return normal_cdf(a);
  if constexpr (Op == Opcode::erf) return erf(a);
  if constexpr (Op == Opcode::add) return hn::Add(a, b);
  if constexpr (Op == Opcode::mul) return hn::Mul(a, b);
  if constexpr (Op == Opcode::min) return min_or_nan(a, b);
  if constexpr (Op == Opcode::max) return max_or_nan(a, b);
  if constexpr (Op == Opcode::eq) return hn::IfThenElseZero(hn::Eq(a, b), one);
  if constexpr (Op == Opcode::sub) return hn::Sub(a, b);
  if constexpr (Op == Opcode::div) return hn::Div(a, b);
  if constexpr (Op == Opcode::gt) return hn::IfThenElseZero(hn::Gt(a, b), one);
  if constexpr (Op == Opcode::ge) return hn::IfThenElseZero(hn::Ge(a, b), one);
  if constexpr (Op == Opcode::clamp_max) return clamp_max(a, b);
  if constexpr (Op == Opcode::clamp_min) return clamp_min(a, b);
  if constexpr (Op == Opcode::fmadd || Op == Opcode::fmadd_float32) return hn::MulAdd(a, b, c);
  if constexpr (Op == Opcode::fmsub) return hn::MulSub(a, b, c);
  if constexpr (Op == Opcode::fnmadd) return hn::NegMulAdd(a, b, c);
  if constexpr (Op == Opcode::select) return hn::IfThenElse(hn::Eq(a, hn::Zero(tag<T>)), c, b);
}

template <class To, class From>
HWY_INLINE Pair<To> converted(Pair<From> x) {
  std::array<From, group<float>> from{};
  std::array<To, group<float>> to{};
  store_pair(x, from.data(), false);
  for (int lane = 0; lane < group<double>; ++lane) to[lane] = static_cast<To>(from[lane]);
  return load_pair(to.data());
}

template <class T, Opcode Op>
HWY_INLINE Pair<T> compute(Pair<T> a, Pair<T> b, Pair<T> c) {
  if constexpr (Op == Opcode::round_bfloat16) {
    return round_bfloat16(a);
  } else if constexpr (sizeof(T) == 8 && computes_in_float32(Op)) {
    return converted<double>(compute<float, Op>(converted<float>(a), converted<float>(b), converted<float>(c)));
  } else {
    return {compute_vector<T, Op>(a.first, b.first, c.first), compute_vector<T, Op>(a.second, b.second, c.second)};
  }
}

/// One step of a sum, a maximum or a minimum.
template <class T, Opcode Op>
HWY_INLINE Pair<T> accumulate(Pair<T> accumulators, Pair<T> a, [[maybe_unused]] Pair<T> b) {
  if constexpr (is_dot(Op)) return compute<T, Opcode::fmadd>(a, b, accumulators);
  if constexpr (Op == Opcode::horizontal_sum || Op == Opcode::vertical_sum)
    return compute<T, Opcode::add>(accumulators, a, a);
  if constexpr (Op == Opcode::horizontal_max || Op == Opcode::vertical_max)
    return compute<T, Opcode::max>(accumulators, a, a);
  if constexpr (Op == Opcode::horizontal_min || Op == Opcode::vertical_min)
    return compute<T, Opcode::min>(accumulators, a, a);
}

}  // namespace HWY_NAMESPACE
}  // namespace normrun::cpu
HWY_AFTER_NAMESPACE();

#endif
